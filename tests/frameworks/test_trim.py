"""An idle process has 512 MiB live and 5 GiB cached."""

import time

import pytest
from machine import CONTEXT, GPUCAP, GiB, MiB

TORCH = "with_torch.py"
STEPS = ["hold:512", "cache:5120"]
LIVE = CONTEXT + 512 * MiB
KINDS = ["backend:native", "backend:cudaMallocAsync", "cupy"]
# What the main thread does meanwhile. CuPy's pool cannot be released without the GIL.
CASES = [
    (kind, rest)
    for kind in KINDS
    for rest in ["reading", "sleeping", "computing", "keeping_gil"]
    if (kind, rest) != ("cupy", "keeping_gil")
]


@pytest.fixture
def program(request, machine, kind):
    machine.env["GPUCAP_LOG_LEVEL"] = "info"
    if kind == "cupy":
        return request.getfixturevalue("cupy")
    machine.env["PYTORCH_CUDA_ALLOC_CONF"] = kind
    return TORCH


def trim(machine, job):
    machine.launch([GPUCAP, "trim", str(job.process.pid)], gpucap=False).finish()


def check_only_live_data_is_left(job):
    assert LIVE <= job.held < LIVE + 64 * MiB
    job.until(lambda: job.events("trimmed"))
    assert job.events("trimmed")[0]["released"] > 5 * GiB - 64 * MiB
    assert job.resume().finish()["matmul"] == "ok"


@pytest.mark.parametrize(("kind", "rest"), CASES)
def test_a_trim_gives_the_cache_back(machine, program, rest):
    job = machine.start(program, *STEPS, rest, "matmul").paused(rest)
    assert job.held >= LIVE + 5 * GiB
    trim(machine, job)
    check_only_live_data_is_left(job)


@pytest.mark.parametrize(("kind", "rest"), CASES)
def test_the_cache_goes_back_once_the_process_is_idle(machine, program, rest):
    job = machine.start(program, *STEPS, rest, "matmul", GPUCAP_IDLE="2s").paused(rest)
    job.until(lambda: job.held < 2 * GiB)
    job.until(lambda: job.events("trimmed"))
    assert job.peak >= LIVE + 5 * GiB
    check_only_live_data_is_left(job)


def test_cupys_pool_goes_back_once_the_gil_can_be_had(machine, cupy):
    job = machine.start(cupy, *STEPS, "keeping_gil", "reading", GPUCAP_IDLE="2s")
    job.paused("keeping_gil")
    time.sleep(6)
    assert job.held >= LIVE + 5 * GiB
    job.resume().until(lambda: job.held < 2 * GiB).finish()


def test_a_job_that_works_keeps_its_cache_even_if_another_waits(machine):
    job = machine.start(TORCH, *STEPS, "work", "reading", GPUCAP_IDLE="1h").paused("working")
    waiter = machine.start("with_cuda_python.py", "hold:4000", GPUCAP_WAIT="4m")
    waiter.until(lambda: waiter.events("waiting"))
    time.sleep(4)
    assert job.held >= LIVE + 5 * GiB
    job.resume()
    assert waiter.finish()["hold"] == "ok"
    assert LIVE <= job.held < LIVE + 64 * MiB
