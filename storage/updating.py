"""Where new values go in a stored array: after its rows, or in a region of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ooc.errors import FormatError
from ooc.storage.chunks.codecs import CODECS
from ooc.storage.conventions import DIMENSIONS, wanted
from ooc.storage.formats import check_appendable, is_lossless
from ooc.storage.protocols import Corner, Source, WriteOptions

_MOST_GROWTH = 8  # of a chunk's bytes, beyond which it gets fewer rows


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


def options_like(columns: Sequence[tuple[Source, np.dtype]], format: str) -> dict[str, Any]:
    """Those that give a copy of these columns, in wider types, the layout that they have now."""
    options: dict[str, Any] = dict.fromkeys(("chunklen", "chunks", "codec", "level"))
    growth = max(dtype.itemsize / source.dtype.itemsize for source, dtype in columns)
    lengths = {source.chunklen for source, _ in columns}
    if len(lengths) == 1 and growth <= _MOST_GROWTH and format != "npy":
        options["chunklen"] = lengths.pop()
    if format == "bcolz":
        facts = columns[0][0].describe()
        options |= {key: facts.get(key) for key in ("codec", "level")}
        options["byte_shuffle"] = ("none", "byte", "bit").index(facts.get("shuffle", "byte"))
        return options
    for name, settings in next((s.coding.coders for s, _ in columns if hasattr(s, "coding")), ()):
        if words := CODECS[name].offered.get(format):
            options["codec"] = settings.get("cname", words[0])
            options["level"] = settings.get("clevel", settings.get("level"))
    return options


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
