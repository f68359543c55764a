"""Each way of installing, from what tools/release left in dist/."""

import os
import re
import sys
import zipfile

import pytest
from support import BUILD, CACHE, DIST, ROOT, SIMULATED, assert_runs_main_job, attempt, run

(WHEEL,) = DIST.glob("*.whl")
(SDIST,) = DIST.glob("*.tar.gz")
(DEB,) = DIST.glob("*.deb")
GLIBC = {"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"}
IN_BUSYBOX = {"libc.so.6", "libpthread.so.0"}
FIND_LIBRARY = "import gpucap.ray; print(gpucap.library_path())"


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_pip_installs_a_working_gpucap(source, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", venv)
    requirement = {"wheel": WHEEL, "sdist": SDIST, "git": f"git+{ROOT.as_uri()}"}[source]
    no_toolkit = {"CUDA_HOME": "", "LIBRARY_PATH": "", "PATH": "/usr/bin:/bin"}
    building = {"TMPDIR": tmp_path, "CCACHE_BASEDIR": tmp_path, **no_toolkit}
    # One build has this machine's compiler, and the other has none.
    building["CXX"] = "no-such-compiler" if source == "git" else ""
    run(venv / "bin/pip", "install", "--no-cache-dir", requirement, env=building)

    gpucap, python = venv / "bin/gpucap", venv / "bin/python"
    assert_runs_main_job(gpucap, "run", "--fraction", "0.5", "--", python=python)
    profile = f'eval "$({gpucap} env --fraction 0.5)" && exec "$@"'
    assert_runs_main_job("sh", "-c", profile, "sh", python=python)
    assert str(venv / "lib/libgpucap.so") in run(gpucap, "env")
    assert "PASS: 6 of 6" in run(*SIMULATED, gpucap, "selftest")
    assert (venv / "include/gpucap.h").exists()
    assert run(python, "-c", FIND_LIBRARY) == f"{venv}/lib/libgpucap.so\n"
    assert list(venv.glob("lib/*/site-packages/gpucap/py.typed"))

    run(venv / "bin/pip", "uninstall", "--yes", "gpucap")
    assert not [path for path in venv.rglob("*gpucap*") if path.is_file()]


@pytest.mark.parametrize("tool", ["uv tool", "pipx"])
def test_a_tool_installer_gives_a_working_command(tool, tmp_path):
    places = {"UV_TOOL_DIR": "tools", "UV_CACHE_DIR": "cache", "PIPX_HOME": "tools"}
    places.update(UV_TOOL_BIN_DIR="bin", PIPX_BIN_DIR="bin", PIPX_MAN_DIR="man")
    env = {name: tmp_path / folder for name, folder in places.items()}
    installer = CACHE / "installers/bin/python", "-m", *tool.split()
    run(*installer, "install", "--python", sys.executable, WHEEL, env=env)
    assert_runs_main_job(tmp_path / "bin/gpucap", "run", "--fraction", "0.5", "--")
    assert "PASS: 6 of 6" in run(*SIMULATED, tmp_path / "bin/gpucap", "selftest")


@pytest.mark.parametrize(
    ("member", "allowed"), [("scripts/gpucap", GLIBC), ("lib/libgpucap.so", IN_BUSYBOX)]
)
def test_the_wheel_needs_only_glibc_2_17(member, allowed, tmp_path):
    with zipfile.ZipFile(WHEEL) as wheel:
        (name,) = [name for name in wheel.namelist() if name.endswith(member)]
        elf = run("readelf", "--dynamic", "--version-info", wheel.extract(name, tmp_path))
    needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", elf))
    assert {name for name in needed if not name.startswith("ld-linux")} <= allowed
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", elf))) <= 17
    assert "RPATH" not in elf and "RUNPATH" not in elf


def test_the_wheel_serves_any_python_and_carries_its_licences():
    assert "-py3-none-manylinux" in WHEEL.name
    with zipfile.ZipFile(WHEEL) as wheel:
        licences = {name.split("/")[2] for name in wheel.namelist() if "-info/licenses/" in name}
    bundled = "bzip2 elfutils fmt gcc liblzma nlohmann_json zlib zstd".split()
    assert licences >= {"LICENSE", "BUNDLED", "GPL-3.0", *bundled}


def test_the_deb_makes_the_bare_name_work(tmp_path):
    bare = ["env", "LD_PRELOAD=libgpucap.so", "GPUCAP_FRACTION=0.5"]
    if not attempt(*bare, "true").stdout:
        pytest.skip("gpucap is installed on this machine already")
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if attempt(*unshare, "true").returncode:
        pytest.skip("this user may not make a mount namespace")
    # The package's files are laid over /usr for one command, so that this machine stays as it is.
    run("dpkg-deb", "--extract", DEB, tmp_path)
    overlay = f'mount -t overlay overlay -o lowerdir={tmp_path}/usr:/usr /usr && exec "$@"'
    installed = [*unshare, "sh", "-c", overlay, "sh"]
    assert_runs_main_job(*installed, *bare)
    assert_runs_main_job(*installed, "/usr/bin/gpucap", "run", "--fraction", "0.5", "--")
    assert (
        run(*installed, "/usr/bin/python3", "-B", "-c", FIND_LIBRARY) == "/usr/lib/libgpucap.so\n"
    )


def test_the_hardware_suite_is_small():
    assert int(run("du", "-sm", DIST / "gpucap-hardware").split()[0]) < 40


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed by CMake, then moved."""
    folder = tmp_path_factory.mktemp("cmake")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_cmake_installs_a_working_command(prefix):
    assert_runs_main_job(prefix / "bin/gpucap", "run", "--fraction", "0.5", "--")


def test_only_installations_for_the_whole_machine_declare_the_shared_folder(prefix):
    entry = "lib/tmpfiles.d/gpucap.conf"
    assert "d /dev/shm/gpucap-shared 1777 root root" in (prefix / entry).read_text()
    assert f"./usr/{entry}" in run("dpkg-deb", "--contents", DEB)
    with zipfile.ZipFile(WHEEL) as wheel:
        assert not [name for name in wheel.namelist() if "tmpfiles" in name]


def test_man_finds_the_page(prefix):
    assert "GPUCAP_FRACTION" in run("man", "--manpath", prefix / "share/man", "gpucap")


def assert_uses_the_header(program, preload):
    assert run(program) == "inactive\n"
    assert run(program, env={"LD_PRELOAD": preload.strip()}) == "active\n"


def test_find_package(prefix, tmp_path):
    consumer = ROOT / "tests/packaging/consumer"
    run("cmake", "-G", "Ninja", "-S", consumer, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert_uses_the_header(tmp_path / "consumer", (tmp_path / "preload.txt").read_text())


def test_pkg_config(prefix, tmp_path):
    def ask(*options):
        return run(
            "pkg-config", *options, "gpucap", env={"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
        )

    source, program = ROOT / "tests/packaging/consumer/consumer.c", tmp_path / "consumer"
    run("cc", "-std=c99", "-Werror", source, "-o", program, *ask("--cflags", "--libs").split())
    assert_uses_the_header(program, ask("--variable=preload"))
