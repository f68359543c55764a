"""shape.py CHECK LIBRARY SANITIZERS: what libgpucap.so needs, exports, includes and names."""

import graphlib
import re
import subprocess
import sys
from pathlib import Path

SHIM = Path(__file__).resolve().parents[2] / "shim"
PYTHON_PACKAGE = SHIM.parent / "tools/python/gpucap"
FOLDERS = ["include", "base", "settings", "log", "python", "stacks", "share", "driver", "ledger"]
FOLDERS += ["frameworks", "recover", "explain", "hooks"]
GLIBC = re.compile(r"(libc|libpthread|ld-linux[-\w]*)\.so\.\d")
SKIPPED = 77


def readelf(option, library):
    return subprocess.check_output(["readelf", "--wide", option, library], text=True)


def symbols(library):
    """Yields (name with its version, whether it is defined here)."""
    for fields in map(str.split, readelf("--dyn-syms", library).splitlines()):
        if len(fields) >= 8 and fields[4] in ("GLOBAL", "WEAK", "UNIQUE") and fields[6] != "ABS":
            yield fields[7], fields[6] != "UND"


def dependencies(library):
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", readelf("--dynamic", library))
    assert "libc.so.6" in needed, needed
    yield from (f"needs {name}" for name in needed if not GLIBC.fullmatch(name))
    for name, defined in symbols(library):
        if not defined and re.search(r"GLIBC_PRIVATE|^_Unwind_|^unw_|^cu[A-Z]|^nvml", name):
            yield f"imports {name}"
    # The loader would make the stacks of the whole process executable.
    if not re.search(r"GNU_STACK.* RW ", readelf("--segments", library)):
        yield "asks for an executable stack"


def exports(library):
    hooks = re.findall(
        r"^(?:DRIVER|GENERIC|LIBRARY)\((\w+)", (SHIM / "hooks/table.def").read_text(), re.M
    )
    hooks += re.findall(r"\bCOPY\((cu\w+)", (SHIM / "hooks/copies.def").read_text())
    # The API is whatever the header or the Python package looks up.
    callers = [SHIM / "include/gpucap.h", *PYTHON_PACKAGE.glob("*.py")]
    api = re.findall(r'"(gpucap_\w+_v\d+)"', "".join(file.read_text() for file in callers))
    assert hooks and api
    expected = {*hooks, *api, "dlsym", "dlclose", "__asan_default_options"}
    found = {name.split("@")[0] for name, defined in symbols(library) if defined}
    yield from (f"exports {name}" for name in sorted(found - expected))
    yield from (f"does not export {name}" for name in sorted(expected - found))


def module_of(path):
    """A header and the source of the same name are one module."""
    return re.sub(r"\.(h|cpp)$", "", str(path))


def includes(_):
    """A folder includes only those before it, and no modules include each other in a circle."""
    needs = {}
    for file in sorted(SHIM.glob("*/*")):
        level = FOLDERS.index(file.parent.name)
        module = module_of(file.relative_to(SHIM))
        for header in re.findall(r'^\s*#\s*include\s*["<](.*)[">]', file.read_text(), re.M):
            folder = header.split("/")[0]
            own = (SHIM / header).exists() and folder in FOLDERS
            nvidias = re.match(r"cuda\w*\.h|nvml\.h|driver_types\.h", header)
            if (
                folder == ".."
                or (own and FOLDERS.index(folder) > level)
                or (nvidias and level < FOLDERS.index("driver"))
            ):
                yield f"{file.relative_to(SHIM)} includes {header}"
            if own and (other := module_of(header)) != module:
                needs.setdefault(module, set()).add(other)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        yield f"these include each other: {', '.join(error.args[1])}"


def names(_):
    """A folder is one unit, in which two files' functions of one name would become overloads."""
    owners = {}
    for file in sorted([*SHIM.glob("*/*.cpp"), *SHIM.parent.glob("tools/gpucap/*/*.cpp")]):
        for block in re.findall(
            r"^namespace \{$(.*?)^\}  // namespace$", file.read_text(), re.M | re.S
        ):
            for name in re.findall(r"^[\w\[][^(=\n]* (\w+)\(", block, re.M):
                owner = owners.setdefault((file.parent, name), file)
                if owner != file:
                    yield f"{file.parent.name}/{file.name} and {owner.name} both define {name}()"
    assert owners


def main(check, library, sanitizers=""):
    if sanitizers and check in ("dependencies", "exports"):
        print("skipped: a sanitizer adds dependencies and exports of its own")
        return SKIPPED
    checks = {
        "dependencies": dependencies,
        "exports": exports,
        "includes": includes,
        "names": names,
    }
    return "\n".join(checks[check](library)) or 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
