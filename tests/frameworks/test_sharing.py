import signal
import socket
import subprocess
import sys

import pytest
from machine import CONTEXT, GPUCAP, PROGRAMS, GiB, MiB

TORCH = "with_torch.py"


def finish(jobs):
    assert all(job.finish()["on_gpu"] for job in jobs)


@pytest.mark.parametrize("gpucap", [True, False])
def test_of_four_workers_only_the_greedy_one_fails(machine, gpucap):
    machine.env["GPUCAP_FRACTION"] = 0.25
    modest = [machine.start(TORCH, "ready", "hold:1500", "done", gpucap=gpucap) for _ in range(3)]
    greedy = machine.start(TORCH, "ready", "fill", "done", gpucap=gpucap)
    for job in [*modest, greedy]:
        job.paused("ready")
    assert greedy.resume().paused("done")["refusal"].startswith("OutOfMemoryError")
    outcomes = [job.resume()["hold"] for job in modest]
    finish([*modest, greedy])
    if gpucap:
        assert outcomes == ["ok"] * 3
        assert greedy.peak <= 2 * GiB
    else:
        assert all(outcome.startswith("OutOfMemoryError") for outcome in outcomes)


@pytest.mark.parametrize("group", ["workers", None])
def test_three_in_a_group_stay_under_a_quarter_together(machine, group):
    machine.env.update(GPUCAP_FRACTION=0.25, GPUCAP_GROUP=group)
    jobs = [machine.start(TORCH, "ready", "fill", "done") for _ in range(3)]
    for job in jobs:
        job.paused("ready")
    for job in jobs:
        job.resume()
    for job in jobs:
        job.paused("done")
    finish(jobs)
    share = 2 * GiB if group else 6 * GiB
    assert 0.97 * share < machine.peak <= share


def start_neighbour(machine):
    return machine.start("with_cuda_python.py", "hold:7000", "full", gpucap=False).paused("full")


def start_waiter(machine, neighbour):
    job = machine.start(TORCH, "hold:2000", GPUCAP_WAIT="4m", GPUCAP_LOG_FORMAT="text")
    job.until(lambda: "waiting" in job.log_text)
    assert str(neighbour.process.pid) in job.log_text
    assert "hold" not in job.said
    return job


def test_a_job_waits_for_its_neighbour(machine):
    neighbour = start_neighbour(machine)
    assert machine.run(TORCH, "hold:2000")["hold"].startswith("OutOfMemoryError")
    waiter = start_waiter(machine, neighbour)
    finish([neighbour, waiter])
    assert waiter["hold"] == "ok"
    assert waiter.peak >= CONTEXT + 2000 * MiB
    assert waiter.log_text.count("waiting") == 1


def test_pytorch_flushes_its_own_cache_before_waiting(machine):
    start_neighbour(machine)
    job = machine.run(TORCH, "hold:400", "drop", "hold:500", GPUCAP_WAIT="4m")
    assert job["hold"] == "ok"
    assert "waiting" not in job.log_text


def test_ctrl_c_ends_a_wait(machine):
    waiter = start_waiter(machine, start_neighbour(machine))
    waiter.process.send_signal(signal.SIGINT)
    waiter.process.wait(60)
    assert "KeyboardInterrupt" in waiter.stderr


def test_torchrun_ranks_share_a_cap_and_their_logs_merge(machine):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [GPUCAP, "run", "--limit", "2G", "--group", "auto", "--", sys.executable]
    command += ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [f"--master-port={port}", PROGRAMS / "rank.py"]
    job = machine.launch(
        command, gpucap=False, GPUCAP_LOG=machine.folder / "rank-%p.json", GLOO_SOCKET_IFNAME="lo"
    )
    finish([job])
    assert 2 * GiB - 2 * CONTEXT - 128 * MiB < job["together"] < machine.peak <= 2 * GiB

    pids = [job["rank0"], job["rank1"]]
    logs = [machine.folder / f"rank-{pid}.json" for pid in pids]
    assert sorted(machine.folder.glob("rank-*.json")) == sorted(logs)
    report = subprocess.check_output([GPUCAP, "report", *logs], text=True)
    assert all(str(pid) in report for pid in pids)
    assert "rank.py" in report
