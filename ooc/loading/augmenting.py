"""The steps of `ooc.augment` for one field, as one pass.

Crops and mirrors only move a `Frame`. The kernel then copies each line of it once, seeing every
sample as (planes, height, width, channels).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ooc.augment import CenterCrop, Mirror, Normalize, RandomCrop
from ooc.kernels.routine import Routine
from ooc.loading.fields import LENGTH, Fields, RowType, check_names
from ooc.loading.randomness import uniform
from ooc.runtime.worker import Worker

_LAYOUTS = {2: ["HW"], 3: ["HWC", "CHW"], 4: ["THWC", "TCHW", "CTHW"]}
_TOP, _LEFT, _FLIPPED = range(3)
Frame = np.ndarray  # those three for each sample: where the result lies in an earlier image


@functools.cache
def _routines(width: int, channels: int) -> tuple[Routine, Routine]:
    """Lines are short, so loops whose lengths the compiler knows are much quicker."""

    def copy_line(line: Any, flipped: Any, out: Any) -> None:
        if flipped:
            for x in range(width):
                for c in range(channels):  # an unsigned index needs no test for wrapping around
                    out[np.uint64(x * channels + c)] = line[
                        np.uint64((width - 1 - x) * channels + c)
                    ]
        else:
            for x in range(width * channels):
                out[x] = line[x]

    def crop(out: Any, images: Any, frames: Any) -> None:
        for n in range(out.shape[0]):
            top, left, flipped = frames[n, _TOP], frames[n, _LEFT], frames[n, _FLIPPED]
            for plane in range(out.shape[1]):
                for y in range(out.shape[2]):
                    copy_line(images[n, plane, top + y, left:], flipped, out[n, plane, y])

    def normalize(
        out: Any, images: Any, frames: Any, line: Any,
        mean: Any, mean_frames: Any, std: Any, std_frames: Any,
    ) -> None:  # fmt: skip
        for n in range(out.shape[0]):
            top, left, flipped = frames[n, _TOP], frames[n, _LEFT], frames[n, _FLIPPED]
            for plane in range(out.shape[1]):
                for y in range(out.shape[2]):
                    values = images[n, plane, top + y, left:]
                    if flipped:
                        copy_line(values, True, line)
                        values = line
                    means = _line_of(mean, mean_frames, n, plane, y)
                    stds = _line_of(std, std_frames, n, plane, y)
                    result = out[n, plane, y]
                    for x in range(width * channels):
                        result[x] = (result.dtype.type(values[x]) - means[x]) / stds[x]

    return Routine(crop), Routine(normalize)


def _line_of(table: Any, frames: Any, n: Any, plane: Any, y: Any) -> Any:
    y = frames[n, _TOP] + y if table.shape[2] > 1 else 0
    return table[frames[n, _FLIPPED], plane if table.shape[1] > 1 else 0, y, frames[n, _LEFT] :]


def _likely_layouts(shape: tuple[int, ...]) -> list[str]:
    """Channels are an axis of at most 4. Of several, 1 or 3 is likelier, beside a larger image."""

    def likelihood(layout: str) -> tuple[bool, bool]:
        size = dict(zip(layout, shape))
        return min(size["H"], size["W"]) > 4, size.get("C") in (1, 3)

    layouts = [x for x in _LAYOUTS.get(len(shape), []) if dict(zip(x, shape)).get("C", 1) <= 4]
    return [x for x in layouts if likelihood(x) == max(map(likelihood, layouts))]


class Augmentation:
    """`steps` pairs each step with the number of its random stream."""

    def __init__(
        self, name: str, field: RowType, steps: Sequence[tuple[Any, int]], layout: str | None
    ) -> None:
        self.name, self.steps, shape = name, steps, field.shape
        normalizers = [step for step, _ in steps if isinstance(step, Normalize)]
        if len(normalizers) > 1:
            raise ValueError(f"{name!r} has more than one Normalize")
        if field.dtype.kind not in ("biuf" if normalizers else "biufc"):
            raise TypeError(f"{name!r} cannot be augmented: its dtype is {field.dtype}")
        constants = [c for step in normalizers for c in (step.mean, step.std)]
        per_channel = len(shape) > 2 and any(c.ndim == 1 and c.size > 1 for c in constants)
        if len(steps) > len(normalizers) or per_channel or layout:
            layout = self._checked(layout, shape)
        self.layout = layout or ""
        self.axis = self.layout.find("H")
        self.size = self._folded(shape)[1:3]
        self.tables: list[tuple[np.ndarray, int, int]] = []  # with the step it follows, and width
        for at, (step, _) in enumerate(steps):
            if isinstance(step, Normalize):
                self.tables = [self._table(c, field.shape, shape, at) for c in constants]
            elif isinstance(step, RandomCrop | CenterCrop):
                if np.greater(step.size, size := shape[self.axis : self.axis + 2]).any():
                    raise ValueError(f"cannot crop {step.size} out of {name!r}, which is {size}")
                shape = (*shape[: self.axis], *step.size, *shape[self.axis + 2 :])
        self.field = RowType(shape, normalizers[0].dtype if normalizers else field.dtype)

    def _checked(self, layout: str | None, shape: tuple[int, ...]) -> str:
        if layout is None:
            if len(likely := _likely_layouts(shape)) != 1:
                example = _LAYOUTS.get(len(shape), ["HWC"])[0]
                raise ValueError(
                    f"cannot tell the height, width and channels of {self.name!r} from its shape "
                    f"{shape}: name its axes, as in layout={{{self.name!r}: {example!r}}}"
                )
            return likely[0]
        if "HW" not in layout or not len(layout) == len(set(layout)) == len(shape):
            raise ValueError(
                f"the layout of {self.name!r} needs a letter of its own for each axis of {shape}, "
                f'with "HW" among them, not {layout!r}'
            )
        return layout

    def _folded(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if not self.layout:
            return 1, 1, 1, math.prod(shape)
        before, after = shape[: self.axis], shape[self.axis + 2 :]
        return math.prod(before), *shape[self.axis : self.axis + 2], math.prod(after)

    def _table(
        self, values: np.ndarray, stored: tuple[int, ...], shape: tuple[int, ...], at: int
    ) -> tuple[np.ndarray, int, int]:
        """A mean or std as whole lines, plain and mirrored, so that the kernel's loop is simple."""
        given = values.shape
        if values.ndim == 1 and self.layout:
            if "C" not in self.layout and values.size > 1:
                raise ValueError(f"{self.name!r} has no channels for {values.size} values to match")
            values = values.reshape([-1 if letter == "C" else 1 for letter in self.layout])
        for target, step in ((shape, at), (stored, 0)):  # the mean image of uncropped samples
            try:
                full = np.broadcast_to(values, target)
            except ValueError:
                continue
            varies = [bool(stride) and n > 1 for stride, n in zip(full.strides, target)]
            if self.layout:
                kept = [any(varies[: self.axis])] * self.axis + [varies[self.axis]]
                full = full[tuple(slice(None if keep else 1) for keep in kept)]
            full = full.reshape(self._folded(full.shape))
            table = np.stack([full, full[:, :, ::-1]]).reshape(2, *full.shape[:2], -1)
            return np.ascontiguousarray(table), step, full.shape[2]
        raise ValueError(
            f"a mean or std of shape {given} fits neither the channels nor the whole of "
            f"{self.name!r}, which is {shape}"
        )

    def _frames(self, rows: np.ndarray, seed: int, epoch: int, step: int) -> np.ndarray:
        """For each step, the result's Frame in that step's input."""
        frames = np.zeros((len(self.steps), len(rows), 3), np.int64)
        size = np.array(self.size)
        for at, (change, stream) in enumerate(self.steps):
            earlier = frames[: at + 1]
            if isinstance(change, RandomCrop | Mirror):
                keys = np.full_like(rows, step) if change.per_batch else rows
                draws = uniform(seed, (epoch, stream), keys)
            if isinstance(change, Mirror):
                earlier[..., _FLIPPED] ^= draws[0] < change.p
            elif not isinstance(change, Normalize):
                margin, size = size - change.size, np.array(change.size)
                random = isinstance(change, RandomCrop)
                top, left = (draws * (margin[:, None] + 1)).astype(int) if random else margin // 2
                earlier[..., _TOP] += top
                earlier[..., _LEFT] += np.where(earlier[..., _FLIPPED], margin[1] - left, left)
        return frames

    def apply(
        self, images: np.ndarray, out: np.ndarray, worker: Worker, rows: np.ndarray, *keys: int
    ) -> None:
        """`keys` are the seed, the epoch and the step."""
        planes, height, width, channels = self._folded(out.shape[1:])
        if not out.size:
            return
        if not images.dtype.isnative or images.dtype.char == "e":  # which numba cannot read
            images = images.astype(out.dtype, copy=False)
        images = worker.contiguous(images).reshape(len(rows), planes, self.size[0], -1)
        out = out.reshape(len(rows), planes, height, -1)
        crop, normalize = _routines(width, channels)
        frames, units = self._frames(rows, *keys), (1, channels, 1)
        if not self.tables:
            if out.dtype.char == "e":
                images, out = images.view(np.uint16), out.view(np.uint16)
            return crop(out, images, frames[0] * units)
        constants = []
        for table, step, full_width in self.tables:
            frame = frames[step].copy()
            left, flipped = frame[:, _LEFT], frame[:, _FLIPPED]
            frame[:, _LEFT] = np.where(flipped, full_width - width - left, left)
            constants += [table, frame * units]
        line = np.empty(width * channels, images.dtype)
        normalize(out, images, frames[0] * units, line, *constants)


def augmentations(
    steps: Mapping[str, Any], layouts: Mapping[str, str], fields: Fields
) -> dict[str, Augmentation]:
    check_names("transform", steps, fields)
    check_names("layout", layouts, steps)
    streams: dict[int, int] = {}
    result = {}
    for name in sorted(steps):
        chain = steps[name] if isinstance(steps[name], list | tuple) else [steps[name]]
        for step in chain:
            if not isinstance(step, RandomCrop | CenterCrop | Mirror | Normalize):
                raise TypeError(
                    f"{step!r} is not a step of ooc.augment: for Python code, "
                    "give transform one function of (sample, rng)"
                )
        if name + LENGTH in fields:
            raise ValueError(f"{name!r} varies in length, so it needs a Python transform")
        numbered = [(step, streams.setdefault(id(step), len(streams))) for step in chain]
        if numbered:
            result[name] = Augmentation(name, fields[name], numbered, layouts.get(name))
    return result
