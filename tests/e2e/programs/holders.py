"""Poses as PyTorch, keeps tensors in each kind of variable, and then fails to make a handle."""

import contextlib
import ctypes
import os
import sys
from types import ModuleType, SimpleNamespace

from simulated import MIB, cuda, open_context, request


class TensorBase:
    is_cuda = is_leaf = property(lambda _: True)
    grad = grad_fn = property(lambda _: None)

    def __init__(self, mib):
        block, size = request(mib)
        assert cuda.cuMemAlloc_v2(block, size) == 0
        self.size, self.address = mib * MIB, block.contents.value

    def untyped_storage(self):
        return SimpleNamespace(
            nbytes=self.numel,
            resizable=lambda: True,
            _cdata=id(self),
            data_ptr=lambda: self.address,
        )

    def get_device(self):
        return 0

    def numel(self):
        return self.size

    def element_size(self):
        return 1


class Tensor(TensorBase):
    pass


class Meter:
    def __init__(self):
        self.history = [Tensor(40) for _ in range(3)]


torch = sys.modules["torch"] = ModuleType("torch")
vars(torch).update(
    __version__="2.10.0",
    Tensor=Tensor,
    nn=SimpleNamespace(Parameter=type("Parameter", (Tensor,), {})),
    _C=SimpleNamespace(DisableTorchFunction=contextlib.nullcontext),
    cuda=SimpleNamespace(is_initialized=lambda: False, get_allocator_backend=lambda: "other"),
)
ctypes.CDLL(os.environ["FRAMEWORK"])
open_context()
kept = [Tensor(100) for _ in range(3)]
meter = Meter()


def step(shared):
    outputs = {number: Tensor(70) for number in range(3)}

    def create():
        assert shared
        return ctypes.CDLL("libcublas.so.13").cublasCreate_v2(ctypes.byref(ctypes.c_void_p()))

    assert create() and outputs


step(Tensor(80))
