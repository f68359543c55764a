import ctypes
import importlib
import os
import sys
import threading
import time

import torch
from script import MiB, has_input, option, run_steps, say, take_all

for module in option("import"):
    importlib.import_module(module)
held = []
weights = torch.ones(64, 64, device="cuda", requires_grad=True)
image = torch.ones(1, 3, 32, 32, device="cuda")
kernel = torch.ones(8, 3, 3, 3, device="cuda")
say(on_gpu=weights.is_cuda)


def tensor(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def sizes():
    free, total = torch.cuda.mem_get_info()
    say(free=free, total=total, total_memory=torch.cuda.get_device_properties(0).total_memory)


def hold(size):
    held.append(tensor(size * MiB))


def cache(size):
    tensor(size * MiB)


def work():
    """Launches kernels until a line comes."""
    say(working=True)
    while not has_input():
        image.sin_()
        time.sleep(0.01)
    sys.stdin.readline()


def fill():
    blocks, total = take_all(tensor, torch.OutOfMemoryError, [256, 20])
    held.extend(blocks)
    say(filled=total)


def drop():
    held.clear()


def matmul():
    global product
    product = (weights @ weights).sum()


def conv():
    torch.nn.functional.conv2d(image, kernel)


def backward():
    product.backward()


def hoard(count):
    held.extend(torch.empty(100 * MiB, dtype=torch.uint8, device="cuda") for _ in range(count))


def nibble():
    while True:
        held.append(torch.empty(20 * MiB, dtype=torch.uint8, device="cuda"))


def pin(size):
    """Leaves one small live tensor in a large cached segment."""
    tensor(size * MiB)
    hold(2)


def foreign(size):
    """Allocates beside PyTorch, as NCCL does."""
    pointer = ctypes.c_uint64()
    allocate = ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2
    say(foreign_status=allocate(ctypes.byref(pointer), ctypes.c_size_t(size * MiB)))


def new_kernel(size):
    """The next launch is the first of a kernel that needs this much."""
    os.environ["GPUSIM_LATE_CODE_LAUNCHES"] = "1"
    os.environ["GPUSIM_LATE_CODE"] = f"{size}M"
    image.sin_()


def cublas(kind):
    return kind(f"libcublas.so.{torch.version.cuda.split('.')[0]}")


def handle_under_gil():
    say(handle_status=cublas(ctypes.PyDLL).cublasCreate_v2(ctypes.byref(ctypes.c_void_p())))


def leak_handles(count):
    for _ in range(count):
        assert cublas(ctypes.CDLL).cublasCreate_v2(ctypes.byref(ctypes.c_void_p())) == 0


def busy_thread():
    def spin():
        while True:
            pass

    threading.Thread(target=spin, daemon=True).start()


def in_mem_pool(size):
    held.append(pool := torch.cuda.MemPool())
    with torch.cuda.use_mem_pool(pool):
        hold(size)


def tensorflow_tensor():
    importlib.import_module("tensorflow").ones(4) + 1


def ffts(count):
    for length in range(2, 2 + count):
        torch.fft.fft(torch.ones(length, device="cuda"))


def flush():
    torch.cuda.empty_cache()


def pin_memory(size):
    torch.empty(size * MiB, dtype=torch.uint8, pin_memory=True)


def synchronize():
    torch.cuda.synchronize()


def capture(size):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        hold(size)
    graph.replay()


def train():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Linear(30, 4)).cuda()
    for _ in range(3):
        model(image).sum().backward()


run_steps(globals())
