"""The simulated driver through ctypes."""

import ctypes

MIB = 1 << 20
cuda = ctypes.CDLL("libcuda.so.1")


def open_context(device=0):
    context = ctypes.c_void_p()
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0
    assert cuda.cuCtxSetCurrent(context) == 0


def request(mib):
    """The arguments of cuMemAlloc_v2."""
    return ctypes.pointer(ctypes.c_uint64()), ctypes.c_size_t(mib * MIB)
