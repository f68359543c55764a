"""JAX's arrays and its pool."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .framework import Framework, Memory


class Tensors(Framework):
    tensor_types = ("jax._src.array.ArrayImpl",)

    def __init__(self, device: int) -> None:
        super().__init__(device)
        devices = sys.modules["jax"].local_devices(backend="gpu")
        self.gpu = next(each for each in devices if each.local_hardware_id == device)

    def figures(self) -> dict[str, int]:
        statistics = self.gpu.memory_stats()
        return {
            "live": statistics["bytes_in_use"],
            "peak": statistics["peak_bytes_in_use"],
            "largest": statistics["largest_alloc_size"],
        }

    def memory_of(self, tensor: Any) -> Memory | None:
        if tensor.is_deleted() or self.gpu not in tensor.sharding.device_set:
            return None
        size = tensor.dtype.itemsize
        for length in tensor.sharding.shard_shape(tensor.shape):
            size *= length
        return Memory(id(tensor), size)
