"""Which device the suite runs on."""

import os

from nvidia_api import Gpu, record


def describe():
    gpu = Gpu()
    name = record("256x")
    gpu.cu.call("cuDeviceGetName", name, 256, 0)
    free, total = gpu.cu.get("cuMemGetInfo_v2", ..., ...)
    version = gpu.cu.get("cuDriverGetVersion")
    return {
        "name": name.value.decode(),
        "simulated": b"simulated" in name.value.lower(),
        "free": free,
        "total": total,
        "version": f"{version // 1000}.{version % 1000 // 10}",
        "glibc": os.confstr("CS_GNU_LIBC_VERSION").split()[1],
    }
