"""Root file systems for containers, made of this machine's own programs, with no registry."""

import re
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
PYTHON = Path("/usr/bin/python3").resolve()
# Libraries that no program of the image loads by itself. The host has the first one too.
HOSTS_PRELOAD = "libresolv.so.2"
IMAGES_PRELOAD = "/opt/libimage.so"


def copy_into(root, path):
    target = root / str(path).lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(path, target)


def make_empty_library(path):
    subprocess.run(["gcc", "-shared", "-o", path, "-x", "c", "/dev/null"], check=True)
    return path


def make_folders(root):
    for name in "bin card dev etc mnt opt proc root sim sys tmp var/tmp".split():
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")


def make_python_root(root):
    """glibc, a shell, Python and /train.py."""
    make_folders(root)
    modules = Path("/usr/lib", PYTHON.name)
    unused = shutil.ignore_patterns("config-*", "test", "pydoc_data", "lib2to3", "sitecustomize*")
    shutil.copytree(modules, root / "usr/lib" / PYTHON.name, ignore=unused)
    programs = [PYTHON, "/bin/sh", "/bin/sleep"]
    needed = subprocess.check_output(
        ["ldd", *programs, *modules.glob("lib-dynload/_ctypes.*")], text=True
    )
    libraries = set(re.findall(r"(/\S+) \(0x", needed))
    libc = next(Path(library) for library in libraries if library.endswith("/libc.so.6"))
    # The simulator and the command need these.
    more = "libstdc++.so.6", "libgcc_s.so.1", "libdl.so.2", "libpthread.so.0", "librt.so.1"
    for path in [*programs, *libraries, *map(libc.with_name, (*more, HOSTS_PRELOAD))]:
        copy_into(root, path)
    (root / "usr/bin/python").symlink_to(PYTHON.name)
    shutil.copy(HERE / "train.py", root)
    make_empty_library(root / IMAGES_PRELOAD.lstrip("/"))
    return root


def make_musl_root(root):
    """Like Alpine, it has musl and no glibc. Its /bin/hello prints "hello"."""
    make_folders(root)
    copy_into(root, next(Path("/lib").glob("ld-musl-*")))
    shutil.copy("/bin/busybox", root / "bin/sh")
    source = b'int puts(const char*); int main(void) { puts("hello"); }'
    subprocess.run(["musl-gcc", "-o", root / "bin/hello", "-x", "c", "-"], input=source, check=True)
    return root
