"""The aarch64 wheel that `tools/check --arm` builds, under qemu-user and Debian's arm64 Python."""

import json
import subprocess
import sys

import pytest
from support import CACHE, JOB, ROOT, attempt, run

ARM_BUILD = ROOT / "build-arm"
ARM_ROOT = CACHE / "arm-python"
PYTHON = ARM_ROOT / "usr/bin/python3"
QEMU = ["qemu-aarch64", "-L", ARM_ROOT, "-E", f"LD_LIBRARY_PATH={ARM_BUILD}/sim"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """pip itself runs on Arm, so that it judges the wheel's platform."""
    folder = tmp_path_factory.mktemp("arm")
    (wheel,) = (ARM_BUILD / "dist").glob("*-py3-none-linux_aarch64.whl")
    pip = run(sys.executable, "-c", "import pip; print(pip.__path__[0])").strip()
    run(
        *(*QEMU, PYTHON, pip, "install", "--no-index", "--break-system-packages"),
        *("--prefix", folder, wheel),
    )
    (command,) = folder.rglob("bin/gpucap")
    return command.parents[1]


def test_the_command_caps_a_job_and_reports_on_its_log(prefix, tmp_path):
    gpucap, log = [*QEMU, prefix / "bin/gpucap"], tmp_path / "job.jsonl"
    assert "cublasCreate failed" in attempt(*QEMU, PYTHON, JOB).stdout

    # This machine's loader ignores the Arm library, and the emulator passes the preload on.
    capped = *gpucap, "run", "--fraction", "0.5", "--log", log, "--log-format", "json", "--"
    output = attempt(*capped, *QEMU, PYTHON, JOB, "--greedy").stdout
    assert "on a GPU of 4096 MiB" in output
    assert "created the cuBLAS and cuDNN handles" in output

    report = run(*gpucap, "report", log)
    assert "refused 1.00 GiB on GPU 0" in report and "load_batch" in report


def test_ps_lists_a_running_job(prefix, tmp_path):
    state = ["-E", f"GPUCAP_STATE_DIR={tmp_path}/state"]
    capped = ["-E", f"LD_PRELOAD={prefix}/lib/libgpucap.so", "-E", "GPUCAP_LIMIT=2G"]
    holder = "from nvidia_api import Gpu; Gpu().cu.get('cuMemAlloc_v2', 1 << 30); print(); input()"
    with subprocess.Popen(
        [*QEMU, *state, *capped, PYTHON, "-B", "-u", "-c", holder],
        cwd=ROOT / "tools/selftest",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as job:
        job.stdout.readline()
        # The emulator tells the job a false start time, which ps must not hold against /proc's.
        apart = "unshare", "--user", "--map-current-user", "--pid", "--fork", "--mount-proc"
        rows = json.loads(run(*apart, *QEMU, *state, prefix / "bin/gpucap", "ps", "--json"))
        job.communicate(b"\n")
    (row,) = [row for row in rows if row["pid"] == job.pid]
    assert row["cap"] == 2 << 30 and row["used"] >= 1 << 30
