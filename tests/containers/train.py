"""Stands for a user's GPU job. Says what it has loaded, then allocates each input line's MiB."""

import ctypes
import sys
from pathlib import Path

cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0

mappings = Path("/proc/self/maps").read_text().splitlines()
print(*{Path(line.split()[-1]).name for line in mappings if ".so" in line}, flush=True)
for line in sys.stdin:
    size = ctypes.c_size_t(int(line) << 20)
    print(cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), size), flush=True)
