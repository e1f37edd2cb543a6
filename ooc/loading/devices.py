"""Where a batch's memory comes from, and how it reaches the training loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ooc.errors import require
from ooc.loading.fields import Fields
from ooc.runtime.worker import Crew, Worker

Values = dict[Any, Any]
_TEXT = "SU"


class Host:
    """NumPy arrays. A buffer is reused only when no view of it is left."""

    def prepare(self, fields: Fields, nbytes: int) -> None:
        self._buffers = Worker(Crew(), nbytes)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        """Something that `numpy.asarray` turns into a writable view."""
        return self._buffers.empty(shape, dtype)

    def send(self, values: Values) -> Callable[[], Values]:
        """Start moving filled buffers. Calling the result hands them over."""
        return lambda: values


class TorchHost(Host):
    """Tensors, and lists for text, as PyTorch's own loader gives."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch

    def prepare(self, fields: Fields, nbytes: int) -> None:
        super().prepare(fields, nbytes)
        for name, field in fields.items():
            if field.dtype.kind in _TEXT:
                continue
            try:
                self._dtype(field.dtype)
            except TypeError:
                raise TypeError(f"PyTorch has no dtype for {name!r}, a {field.dtype}") from None

    def _dtype(self, dtype: np.dtype) -> Any:
        return self.torch.from_numpy(np.empty(0, dtype)).dtype

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return super().empty(shape, dtype) if dtype.kind in _TEXT else self._tensor(shape, dtype)

    def _tensor(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return self.torch.from_numpy(super().empty(shape, dtype))

    def send(self, values: Values) -> Callable[[], Values]:
        texts = {key: v.tolist() for key, v in values.items() if isinstance(v, np.ndarray)}
        hand_over = self._move({key: v for key, v in values.items() if key not in texts})
        return lambda: hand_over() | texts

    def _move(self, tensors: Values) -> Callable[[], Values]:
        return lambda: tensors


class Cuda(TorchHost):
    def __init__(self, torch: Any, device: Any) -> None:
        super().__init__(torch)
        if not torch.cuda.is_available():
            raise RuntimeError(f'device="{device}" needs a GPU, and PyTorch finds none')
        self._stream = torch.cuda.Stream(device)
        self._device = self._stream.device  # with its index, even if the current one changes

    def _tensor(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        """PyTorch caches pinned blocks, and reuses none until the copies from it have ended."""
        with self.torch.cuda.device(self._device):  # or every rank would start a context on GPU 0
            return self.torch.empty(shape, dtype=self._dtype(dtype), device="cpu", pin_memory=True)

    def _move(self, tensors: Values) -> Callable[[], Values]:
        cuda = self.torch.cuda
        with cuda.device(self._device), cuda.stream(self._stream):
            moved = {key: v.to(self._device, non_blocking=True) for key, v in tensors.items()}
        copied = self._stream.record_event()

        def hand_over() -> Values:
            current = cuda.current_stream(self._device)
            current.wait_event(copied)  # not the whole stream, which may be on the next batch
            for tensor in moved.values():
                tensor.record_stream(current)  # or a later copy could reuse it while it is read
            return moved

        return hand_over


def device_for(name: Any) -> Host:
    if name is None:
        return Host()
    torch = require("torch", "torch")
    kind = str(name).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise ValueError(f'device must be None, "cpu", "cuda" or such as "cuda:1", not {name!r}')
    return TorchHost(torch) if kind == "cpu" else Cuda(torch, torch.device(name))
