"""What the training loop receives."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ooc.storage.live import is_instance


def _is_tensor(value: Any) -> bool:
    return is_instance(value, "torch", "Tensor")


def _on_tensors(values: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(values, dict):
        return {key: _on_tensors(value, function) for key, value in values.items()}
    return function(values) if _is_tensor(values) else values


class Batch(dict[str, Any]):
    """The fields by name, with the source's row numbers, False on padding, and true lengths."""

    index: Any
    mask: Any
    lengths: dict[str, Any]

    def __init__(self, *fields: Any, **more: Any) -> None:
        super().__init__(*fields, **more)
        caller = sys._getframe(1)
        if caller.f_globals.get("__name__", "").startswith("torch."):
            self._follow(caller)

    def _follow(self, mover: FrameType) -> None:
        """Take the attributes of the batch that PyTorch is moving to a device.

        It makes another dict of the same type from just the keys and values, and has no hook. The
        attributes cannot be keys, since programs loop over those. So look at what it is working on.
        """
        origins = [value for value in mover.f_locals.values() if isinstance(value, Batch)]
        tensor = next(filter(_is_tensor, self.values()), None)
        if len(origins) != 1 or tensor is None or not hasattr(origin := origins[0], "index"):
            return
        if origin.keys() == self.keys() and tensor.shape[:1] == origin.index.shape:
            vars(self).update(_on_tensors(vars(origin), lambda x: x.to(tensor.device)))

    def _mapped(self, function: Callable[[Any], Any]) -> Batch:
        batch = Batch(_on_tensors(dict(self), function))
        vars(batch).update(_on_tensors(vars(self), function))
        return batch

    def to(self, device: Any, non_blocking: bool = False) -> Batch:
        """The batch with all its tensors on a device, `index`, `mask` and `lengths` among them."""
        return self._mapped(lambda tensor: tensor.to(device=device, non_blocking=non_blocking))

    def pin_memory(self) -> Batch:
        """The batch with all its tensors pinned. PyTorch's DataLoader calls this."""
        return self._mapped(lambda tensor: tensor.pin_memory())
