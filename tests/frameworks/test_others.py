"""JAX, CuPy, cuda-python and pynvml."""

import pytest
from machine import CONTEXT, GiB, MiB


@pytest.mark.parametrize("allocator", ["default", "cuda_async"])
def test_jax_fails_in_its_usual_way_at_the_cap(machine, allocator):
    machine.env["XLA_PYTHON_CLIENT_ALLOCATOR"] = allocator
    assert machine.run("with_jax.py", "fill", gpucap=False)["filled"] > 4 * GiB
    job = machine.run("with_jax.py", "fill", "matmul", GPUCAP_LIMIT="4G")
    assert "RESOURCE_EXHAUSTED" in job["refusal"]
    assert 2.5 * GiB < job["filled"] < job.peak <= 4 * GiB
    assert job["matmul"] == "ok"


def test_jax_sizes_its_pool_from_the_cap_or_grows(machine):
    machine.env["GPUCAP_LIMIT"] = "4G"
    assert 3 * GiB < machine.run("with_jax.py", "matmul").peak <= 4 * GiB
    job = machine.run("with_jax.py", "matmul", GPUCAP_GROWTH=1)
    assert job["matmul"] == "ok"
    assert job.peak < GiB


def test_a_refusal_that_cupys_flush_cures_prints_nothing(machine, cupy):
    job = machine.run(cupy, "cache:1000", "cache:1100", GPUCAP_LIMIT="2G")
    assert job["cache"] == "ok"
    assert job.log_text == ""


def test_cupy_fails_in_its_usual_way_at_the_cap(machine, cupy):
    assert machine.run(cupy, "fill", gpucap=False)["filled"] > 4 * GiB
    job = machine.run(cupy, "fill", GPUCAP_LIMIT="4G", GPUCAP_RESERVE=0)
    assert job["total"] == 4 * GiB
    assert job["refusal"].startswith("OutOfMemoryError")
    assert 0.97 * 4 * GiB < job.peak <= 4 * GiB


def test_cupys_pool_is_released_for_a_handle(machine, cupy):
    steps = ["fill", "drop", "matmul"]
    assert "CUBLAS_STATUS_ALLOC_FAILED" in machine.run(cupy, *steps, gpucap=False)["matmul"]
    job = machine.run(cupy, *steps, GPUCAP_LIMIT="4G", GPUCAP_RESERVE=0)
    assert job["matmul"] == "ok"
    assert job.peak <= 4 * GiB
    assert job.events("handle_recovered")[0]["released"] > 3 * GiB


@pytest.mark.parametrize("private_addresses", [0, 1])
def test_cuda_python_fails_in_its_usual_way_at_the_cap(machine, private_addresses):
    machine.env["GPUSIM_PRIVATE_ADDRESSES"] = private_addresses
    assert machine.run("with_cuda_python.py", "fill", gpucap=False).peak == 8 * GiB
    job = machine.run("with_cuda_python.py", "fill", GPUCAP_LIMIT="4G", GPUCAP_RESERVE=0)
    assert job["refusal"] == "DriverError: CUDA_ERROR_OUT_OF_MEMORY"
    assert job.peak == 4 * GiB


@pytest.mark.parametrize("view, total", [(None, 4 * GiB), ("real", 8 * GiB)])
def test_pynvml_shows_the_cap_unless_told_otherwise(machine, view, total):
    machine.env.update(GPUCAP_LIMIT="4G", GPUCAP_RESERVE=0, GPUCAP_NVML=view)
    job = machine.run("with_cuda_python.py", "hold:1000", "sizes")
    used = CONTEXT + 1000 * MiB
    assert job["cuda"] == [4 * GiB, 4 * GiB - used]
    assert job["v1"] == job["v2"] == [total, total - used]
    assert job["used"] == job.peak == used
