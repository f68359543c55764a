#!/usr/bin/python3
"""A GPU job that knows nothing of gpucap. Sizes are MiB.

It makes a context, and then answers each request on a line of its own. The requests are its
arguments, or else the lines of standard input.
"""

import os
import sys

from nvidia_api import MIB, Gpu, record

RELEASE_THRESHOLD = 4

gpu = Gpu()
cu = gpu.cu


def pid():
    return os.getpid()


def total():
    """The size of the GPU, as the job sees it."""
    return cu.get("cuMemGetInfo_v2", ..., ...)[1] // MIB


def allocate(size):
    return cu.status("cuMemAlloc_v2", record("Q", 0), size * MIB)


def fill():
    """Allocates until it is refused, and returns how much it got."""
    got = 0
    while allocate(128) == 0:
        got += 128
    return got


def cache(size):
    """Leaves freed memory in a pool that keeps it, as a framework's allocator does."""
    pool = cu.get("cuDeviceGetDefaultMemPool", 0)
    cu.call("cuMemPoolSetAttribute", pool, RELEASE_THRESHOLD, record("Q", 2**64 - 1))
    cu.call("cuMemFreeAsync", cu.get("cuMemAllocAsync", size * MIB, 0), 0)
    gpu.synchronize()
    return 0


for request in sys.argv[1:] or sys.stdin:
    name, *sizes = request.strip().split("=")
    print(f"{name}: {globals()[name](*map(int, sizes))}", flush=True)
