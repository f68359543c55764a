"""NVIDIA's own libraries over the stand-in driver. They look up their entry points, then stop at
its missing export tables, so what is tested is the routing."""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from machine import BUILD, PROGRAMS

WHEELS = Path(sysconfig.get_path("purelib")) / "nvidia"
# The wheel or toolkit whose headers the build used also has the CUDA 13 runtime.
CUDA_13 = Path(
    re.search(r"GPUCAP_NVIDIA_INCLUDE:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
).parent
HOOKED = ["cuGetProcAddress", "cuMemAlloc", "cuMemFree", "cuMemGetInfo", "cuMemAllocAsync"]


@pytest.fixture(autouse=True, params=[0, 1], ids=["exports", "private-addresses"])
def stand_in_driver_alone(machine, request):
    driver = machine.folder / "driver"
    driver.mkdir()
    for name in "libcuda.so.1", "libnvidia-ml.so.1", "libgpusim.so":
        (driver / name).symlink_to(BUILD / "sim" / name)
    machine.env.update(
        LD_AUDIT=None,
        LD_LIBRARY_PATH=driver,
        GPUSIM_PRIVATE_ADDRESSES=request.param,
        GPUCAP_LIMIT="4G",
        GPUCAP_LOG_LEVEL="debug",
        GPUCAP_LOG_FORMAT="text",
    )


def assert_is_handed_the_hooks(machine, command, module):
    bare = machine.launch(command, gpucap=False, GPUSIM_TRACE=1).finish()
    assert "cuGetExportTable" in bare.stderr
    job = machine.launch(command).finish()
    assert job["status"] == bare["status"]
    for name in HOOKED:
        assert re.search(rf"redirected {name}(_v2)? for \S*{re.escape(module)}", job.log_text)


@pytest.mark.parametrize(
    "root, pattern, function, module",
    [
        (WHEELS, "*/lib/libcudart.so.12", "cudaMalloc", "libcudart.so.12"),
        (CUDA_13, "lib*/libcudart.so.13", "cudaMalloc", "libcudart.so.13"),
        (WHEELS, "*/lib/libcublas.so.12", "cublasCreate_v2", "libcublas.so.12"),
        (WHEELS, "*/lib/libcudnn.so.9", "cudnnCreate", "libcudnn_graph.so.9"),
    ],
    ids=["cudart12", "cudart13", "cublas", "cudnn"],
)
def test_shared_library(machine, root, pattern, function, module):
    command = [
        sys.executable,
        PROGRAMS / "with_real_library.py",
        next(root.glob(pattern)),
        function,
    ]
    assert_is_handed_the_hooks(machine, command, module)


def test_static_runtime(machine):
    program = machine.folder / "static_runtime"
    runtime = next(CUDA_13.glob("lib*/libcudart_static.a"))
    source = PROGRAMS / "static_runtime.c"
    subprocess.run(
        ["g++", "-xc", source, "-xnone", runtime, "-ldl", "-lrt", "-pthread", "-o", program],
        check=True,
    )
    assert_is_handed_the_hooks(machine, [program], program.name)
