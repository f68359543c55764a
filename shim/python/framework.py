"""What a framework's script provides. Each defines a subclass named Tensors."""

from __future__ import annotations

from typing import Any, Iterator


class Memory:
    """One allocation, which several tensors may share."""

    __slots__ = "key", "size", "is_view"

    def __init__(self, key: int, size: int, is_view: bool = False) -> None:
        self.key = key
        self.size = size
        self.is_view = is_view  # the tensor needs less than half of it


class Framework:
    # Classes, by their modules and names.
    tensor_types: tuple[str, ...] = ()
    model_types: tuple[str, ...] = ("keras.src.layers.layer.Layer",)
    optimizer_types: tuple[str, ...] = ("keras.src.optimizers.base_optimizer.BaseOptimizer",)
    # Objects that wrap one weight, or one part of an optimizer's state.
    variable_types: tuple[str, ...] = ("keras.src.backend.common.variables.Variable",)

    def __init__(self, device: int) -> None:
        self.device = device

    def figures(self) -> dict[str, int]:
        """Bytes: any of `live`, `peak`, `pinned`, `idle`, and the `largest` tensor so far."""
        raise NotImplementedError

    def memory_of(self, tensor: Any) -> Memory | None:
        """None for a tensor that is not on the device."""
        raise NotImplementedError

    def is_weight(self, tensor: Any) -> bool:
        return False

    def gradient_of(self, tensor: Any) -> Any:
        return None

    def graph_order(self, tensor: Any) -> int | None:
        """Higher for a later computation, and None for a tensor that keeps no graph."""
        return None

    def saved_for_backward(self, tensor: Any) -> Iterator[Any]:
        """The tensors in the parts of its graph that have not been walked yet, and Nones."""
        return iter(())

    def passes(self) -> int:
        """How often the graph that was last walked goes through the model."""
        return 0

    def own_block_of(self, tensor: Any) -> int:
        """Its address, if the driver's block there is known to have been allocated for it."""
        return 0
