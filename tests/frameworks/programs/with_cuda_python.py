import pynvml
from cuda.bindings import driver
from script import MiB, run_steps, say, take_all


class DriverError(Exception):
    pass


def checked(result):
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise DriverError(result[0].name)
    return result[-1]


checked(driver.cuInit(0))
checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(0))))
say(on_gpu=checked(driver.cuDeviceGetName(64, 0)).startswith(b"Simulated"))


def hold(size):
    checked(driver.cuMemAlloc(size * MiB))


def fill():
    _, total = take_all(lambda size: checked(driver.cuMemAlloc(size)), DriverError, [256, 2])
    say(filled=total)


def sizes():
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    v1 = pynvml.nvmlDeviceGetMemoryInfo(gpu)
    v2 = pynvml.nvmlDeviceGetMemoryInfo(gpu, version=pynvml.nvmlMemory_v2)
    _, free, total = driver.cuMemGetInfo()
    say(cuda=[total, free], v1=[v1.total, v1.free], v2=[v2.total, v2.free], used=v1.used)


run_steps(globals())
