"""Where new values go in a stored array: after its rows, or in a region of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ooc.errors import FormatError
from ooc.storage.conventions import DIMENSIONS, wanted
from ooc.storage.formats import check_appendable, is_lossless
from ooc.storage.protocols import Corner, Source, WriteOptions


def names_of(stored: Source) -> list[str | None]:
    """Empty if its axes have none."""
    return [
        name and wanted(name) for name in stored.dimensions() or stored.attrs.get(DIMENSIONS, ())
    ]


def origin_in(
    stored: Source, shape: tuple[int, ...], dtype: np.dtype, options: WriteOptions
) -> Corner:
    """The position of the first new value. Values that `stored` cannot hold are refused."""
    if options.dims is not None and names_of(stored) not in ([], list(options.dims)):
        raise ValueError(f"{stored.name} has the dimensions {names_of(stored)}, not {options.dims}")
    if options.dims is not None and len(options.dims) != len(stored.shape):
        raise ValueError(f"dims must name each of {len(stored.shape)} axes, not {options.dims!r}")
    if options.region is None:
        check_appendable(stored.name, stored, shape, dtype)
        return (stored.shape[0], *[0] * len(shape[1:]))
    if stored.variable_strings:
        raise FormatError(
            f"cannot write into {stored.name}, whose strings vary in length: save a changed copy"
        )
    spans = _spans(options.region, stored, options.dims or names_of(stored))
    if (sides := tuple(map(len, spans))) != shape:
        raise ValueError(f"the region of {stored.name} has shape {sides}, and the values {shape}")
    if not is_lossless(dtype, stored.dtype):
        raise TypeError(f"cannot write {dtype} into {stored.name}, which holds {stored.dtype}")
    return tuple(span.start for span in spans)


def _spans(region: Any, stored: Source, names: Sequence[str | None]) -> list[range]:
    whole, ndim = slice(None), len(stored.shape)
    if isinstance(region, Mapping):
        for name in region.keys() - set(names):
            raise ValueError(f"region names {name!r}, and {stored.name} has dimensions {names}")
        cuts = [region.get(name, whole) for name in names]
    else:
        cuts = list(region) if isinstance(region, tuple | list) else [region]
    if dots := [at for at, cut in enumerate(cuts) if cut is ...]:
        cuts[dots[0] : dots[0] + 1] = [whole] * (ndim - len(cuts) + 1)
    if not all(isinstance(cut, slice) and cut.step in (None, 1) for cut in cuts):
        raise ValueError(f"a region is made of slices of step 1, such as 40:41, not {region!r}")
    if len(cuts) > ndim:
        raise ValueError(f"the region has {len(cuts)} axes, and {stored.name} has {ndim}")
    return [range(size)[cut] for size, cut in zip(stored.shape, cuts + [whole] * ndim)]
