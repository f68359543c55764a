"""What a build under pip fetches on machines that have more or less, and what it says."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import CACHE, ROOT, attempt, run

PYTHON = CACHE / "release/bin/python"
# A compiler that finds no libdw.
WITHOUT_LIBDW = '#!/bin/sh\ncase "$*" in *" -ldw "*) exit 1 ;; esac\nexec g++ "$@"\n'


def configure_command(build):
    return [
        *("cmake", "-G", "Ninja", "-S", ROOT, "-B", build, "-DGPUCAP_PORTABLE=AUTO"),
        *("-DGPUCAP_BUILD_SIM=OFF", "-DGPUCAP_BUILD_TESTS=OFF", f"-DPython_EXECUTABLE={PYTHON}"),
        f"-DGPUCAP_NVIDIA_INCLUDE={CACHE}/nvidia-headers/nvidia/cu13/include",
    ]


@pytest.fixture
def bare_compiler(tmp_path):
    compiler = tmp_path / "g++"
    compiler.write_text(WITHOUT_LIBDW)
    compiler.chmod(0o755)
    return {"CXX": compiler, "GPUCAP_CACHE": tmp_path / "cache"}


def test_a_machine_with_everything_fetches_nothing(tmp_path):
    run(*configure_command(tmp_path / "build"), env={"GPUCAP_CACHE": tmp_path / "cache"})
    assert not (tmp_path / "cache").exists()


def test_builds_that_start_together_fetch_the_libraries_once(bare_compiler, tmp_path):
    def configure(name):
        return run(*configure_command(tmp_path / name), env=bare_compiler)

    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(configure, "abc"))
    assert sum("MB from conda-forge" in output for output in outputs) == 1
    assert int(run("du", "-sm", tmp_path / "cache").split()[0]) < 100
    assert f"{tmp_path}/cache/libraries/lib/libdw.a" in (tmp_path / "c/build.ninja").read_text()


def test_a_download_is_named_on_the_terminal_though_pip_hides_the_output(bare_compiler, tmp_path):
    hidden = subprocess.list2cmdline(configure_command(tmp_path / "build")) + " >/dev/null 2>&1"
    seen = run("script", "--return", "--command", hidden, "/dev/null", env=bare_compiler)
    assert "has a compiler, but not the libraries" in seen and "MB from conda-forge" in seen


def test_a_machine_with_no_compiler_gets_the_toolchain(tmp_path):
    output = run(*configure_command(tmp_path), env={"CXX": "no-such-compiler"})
    assert f"{CACHE}/toolchain/bin" in (tmp_path / "CMakeFiles/rules.ninja").read_text(), output


def test_a_failure_shows_its_cause(tmp_path):
    (tmp_path / "file").touch()
    env = {"CXX": "no-such-compiler", "GPUCAP_CACHE": tmp_path / "file/cache"}
    done = attempt(*configure_command(tmp_path / "build"), env=env)
    assert done.returncode and "Not a directory" in done.stdout and "Traceback" not in done.stdout
