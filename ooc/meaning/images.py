"""What is done to an Array so that it is stored as an image, in the place where it lies."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain, repeat
from typing import Any

import numpy as np

from ooc.errors import Message, Option
from ooc.functions.manipulation import transpose
from ooc.graph.kinds import source_in
from ooc.graph.node import postorder
from ooc.meaning.attributes import Meaning
from ooc.meaning.described import Described
from ooc.storage import placement
from ooc.storage.formats import IMAGE_OPTIONS, TIFF, Format, is_pyramid
from ooc.storage.placement import BY_CHANNEL, CHANNELS, NAMES, SIZE, TRANSFORM
from ooc.storage.protocols import WriteOptions
from ooc.warning import warn

_REMEDIES = {TRANSFORM: "attrs", SIZE: "scale", NAMES: "attrs"}


def as_image(
    array: Described, path: str, format: Format, options: WriteOptions, is_whole: bool
) -> tuple[Described, WriteOptions]:
    """For a new store of any format. Only those of images make demands."""
    dims = (options.dims,) if isinstance(options.dims, str) else options.dims
    names = list(dims or array._meaning.dims)
    if dims is not None and len(dims) == array.ndim and (place := array._meaning.place):
        new = placement.renamed(place, dict(zip(array._meaning.dims, dims)))
        array = array._meaning_as(array._meaning.placed(new))
        if isinstance(given := options.attrs, Mapping):  # which may be the Array's own
            others = {k: v for k, v in given.items() if k not in place or v is not place[k]}
            options = options._replace(attrs=new | others if given else given)
        if TRANSFORM in place and TRANSFORM not in new:
            warn(f"{path} gets no transform, since that needs the axes to be called y and x")
            return array, options
    if format is not TIFF:
        if not (format.name == "zarr" and is_pyramid(path, options)) or options.append:
            return array, options
        if is_whole and 2 < len(names) == array.ndim <= 5 and _is_meant(array, options):
            array, options = _in_order(array, names, path, options)
            names = list(options.dims or array._meaning.dims)
    _warn_if_unplaced(array, names, path, options)
    return array, _with_channels(options, [name for name in names if name in CHANNELS], path)


def _with_channels(options: WriteOptions, axes: list[Any], path: str) -> WriteOptions:
    """A list that is given is for the axis of channels."""
    attrs = options.attrs if isinstance(options.attrs, Mapping) else {}
    given = [key for key in BY_CHANNEL if isinstance(attrs.get(key), list | tuple | np.ndarray)]
    lists = {key: list(map(str, attrs[key])) for key in given}
    if lists and not axes:
        problem = f"{path} has no axis called c or band for its {min(lists)}: name one with "
        warn(Message(problem, Option("dims")))
    elif lists:
        return options._replace(attrs={**attrs, **{k: {axes[0]: v} for k, v in lists.items()}})
    return options


def _is_meant(array: Described, options: WriteOptions) -> bool:
    """Whether more than the path says that it is an image. Other arrays keep their shape."""
    sources = filter(None, map(source_in, postorder([array._node])))
    is_asked = any(getattr(options, name) is not None for name in ("dims", *IMAGE_OPTIONS))
    return is_asked or any(source.is_image for source in sources)


def _in_order(
    array: Described, names: list[Any], path: str, options: WriteOptions
) -> tuple[Described, WriteOptions]:
    """ImageJ puts depth before channels, and a photograph has its colours last."""
    names = placement.completed(names, array.ndim)
    order = sorted(range(array.ndim), key=lambda axis: placement.rank(names[axis]))
    if order == sorted(order):
        return array, options
    dims = tuple(names[axis] for axis in order)
    warn(f"{path} gets the axes in the order {dims}, as OME-Zarr prescribes")
    moved = {
        name: [given[axis] for axis in order]
        for name in ("dims", "chunks", "shards", "scale")
        if hasattr(given := getattr(options, name), "__len__")
        and not isinstance(given, Mapping)
        and len(given) == array.ndim
    }
    meaning = array._meaning._replace(dims=dims)
    return Described(transpose(array._node, order), meaning), options._replace(**moved)  # type: ignore[arg-type]


def _warn_if_unplaced(array: Described, names: list[Any], path: str, options: WriteOptions) -> None:
    """Whatever operation lost the placement, the inputs still show that there was one."""
    given = {*(options.attrs if isinstance(options.attrs, Mapping) else ())}
    given |= {SIZE} if options.scale is not None else set()
    for source in filter(None, map(source_in, postorder([array._node]))):
        if source.attrs.keys().isdisjoint(_REMEDIES):
            continue
        meaning = Meaning.of(source)
        lost = {key: key for key in meaning.place if key not in array.attrs}
        if array.ndim < len(source.shape) and {*array._meaning.dims}.isdisjoint(CHANNELS):
            lost.pop(NAMES, None)  # one channel was picked, or all were reduced
        if axes := _unsized(array, names, meaning):
            lost.setdefault(SIZE, f"{SIZE} along {', '.join(axes)}")
        for key, remedy in _REMEDIES.items():
            if key in lost and key not in given:
                problem = f"{path} gets no {lost[key]}: that of {source.name} does not hold for "
                problem += "this result, as far as ooc can tell. Give one with "
                warn(Message(problem, Option(remedy)))
                return


def _unsized(array: Described, names: list[Any], source: Meaning) -> list[str]:
    """Axes that had a pixel size. One that lost its name is matched as in broadcasting."""
    had, has = source.place.get(SIZE, {}), array._meaning.place.get(SIZE, {})
    axes = zip(names[::-1], chain(source.dims[::-1], repeat(None)), array.shape[::-1])
    long = [name or old for name, old, length in axes if length != 1]
    return [name for name in had if name in long and name not in has]
