"""The README's commands exactly as written, in a new virtual environment with an empty cache."""

import re
import shutil
import sys

import pytest
from support import BUILD, JOB, ROOT, attempt, run

README = (ROOT / "README.md").read_text()
COMMANDS = "".join(re.findall(r"^```sh\n(.*?)^```", README, re.M | re.S)).splitlines()
INSTALL, *AFTER_INSTALL = COMMANDS
# What each command must print. The job of tools/demo stands in for the reader's train.py.
EXPECTED = {
    "gpucap run --fraction 0.5 -- python train.py": "on a GPU of 4096 MiB",
    "gpucap selftest": "PASS: 6 of 6 promises hold on a SIMULATED GPU",
    "gpucap run -- python train.py": "created the cuBLAS and cuDNN handles",
    "gpucap ps": "Simulated GPU",
    "gpucap run --queue --limit 4G -- python train.py": "on a GPU of 4096 MiB",
    "tools/demo": "refused 1.00 GiB on GPU 0",
}


def without_comment(command):
    return command.partition("#")[0].strip()


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Returns a function that runs a line in a copy of the checkout, after the first line."""
    home = tmp_path_factory.mktemp("home")
    checkout = home / "gpucap"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns("build*", "dist", ".git"))
    shutil.copy(JOB, checkout / "train.py")
    run(sys.executable, "-m", "venv", home / "venv")
    env = {
        "PATH": f"{home}/venv/bin:/usr/bin:/bin",
        "GPUCAP_CACHE": home / "cache",
        "GPUCAP_SHARED_DIR": home / "shared",
        "GPUCAP_STATE_DIR": home / "state",
    }
    run("sh", "-c", INSTALL, env=env, cwd=checkout)
    assert not (home / "cache/toolchain").exists(), "a machine with a compiler needs no other"
    env["LD_LIBRARY_PATH"] = BUILD / "sim"
    return lambda line: attempt("sh", "-c", line, env=env, cwd=checkout)


def test_the_job_fails_without_gpucap(shell):
    assert "cublasCreate failed" in shell("python train.py").stdout


@pytest.mark.parametrize("command", AFTER_INSTALL, ids=without_comment)
def test_a_command_works(command, shell):
    words = without_comment(command)
    if words == "tools/check":
        pytest.skip("tools/check is what runs this test")
    # The scripts would build everything again in the copy.
    done = attempt("sh", "-c", command, cwd=ROOT) if words.startswith("tools/") else shell(command)
    assert done.returncode == 0 and EXPECTED[words] in done.stdout, done.stdout
