"""Is refused in many places, and prints the stack that each report should have."""

import ctypes
import itertools
import sys
import threading
import traceback

from simulated import cuda, open_context, request

allocate = cuda.cuMemAlloc_v2
allocate_with_gil = ctypes.PyDLL("libcuda.so.1").cuMemAlloc_v2
# Rising, so that no request looks like a retry or a back-off.
sizes = itertools.count(2048)


def expect():
    frames = reversed(traceback.extract_stack()[:-1])
    print("".join(f"{f.filename}:{f.lineno}:{f.name} " for f in frames))
    return next(sizes)


def refuse(function):
    assert function(*request(expect())) == 2


def größe():
    return [refuse(allocate) for _ in range(1)]


def generator():
    yield
    try:
        raise KeyError
    except KeyError:
        yield refuse(allocate)


async def coroutine():
    refuse(allocate_with_gil)


class Model:
    def __init__(self):
        open_context()
        refuse(
            allocate,
        )


def hot():
    """By its last round, the interpreter has specialised the call."""
    for i in range(5000):
        (refuse if i == 4999 else abs)(allocate if i == 4999 else i)


def on_native_thread(helper):
    """The thread has no frames, so those of the thread that waits for it are shown."""
    assert helper.allocate_on_new_thread(request(expect())[1]) == 2


def stacks():
    refuse(allocate)
    refuse(allocate_with_gil)
    größe()
    list(generator())
    next(coroutine().__await__(), None)
    hot()
    Model()
    for target in (Model, lambda: (open_context(), hot())):
        worker = threading.Thread(target=target)
        worker.start()
        worker.join()
    # Each width of CPython's strings, and lines far enough apart for the line table's long forms.
    for name in ("<generated>", "données.py", "🚀.py"):
        exec(compile("x = 1" + "\n" * 70000 + "refuse(allocate)", name, "exec"))
    on_native_thread(ctypes.CDLL(sys.argv[2]))
    on_native_thread(ctypes.PyDLL(sys.argv[2]))


def hoard():
    for _ in range(35):
        line = allocate(*request(20)) + sys._getframe().f_lineno
    print(line, end="")
    assert allocate(*request(4)) == 0
    assert allocate(*request(22)) == 2


open_context()
globals()[sys.argv[1]]()
