"""Hands an Array's meaning on through the public functions that leave it true.

The functions themselves know nothing of it. Those that only move values are given bare nodes, and
their results get the meaning back. Any other warns, as it takes its operands, of packed values.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ooc.functions import quantiles, reductions
from ooc.functions.creation import zeros
from ooc.functions.elementwise import UFUNCS
from ooc.functions.handles import Columns
from ooc.functions.operands import to_node
from ooc.graph.node import Node, Shape
from ooc.meaning.agreeing import differences, merged, unextended
from ooc.meaning.attributes import NONE, Meaning
from ooc.meaning.described import Described
from ooc.storage import placement
from ooc.storage.placement import Placement
from ooc.warning import warn

_Function = Callable[..., Any]
_SELECTING = (
    "array_split", "broadcast_to", "delete", "diagonal", "expand_dims", "flip", "fliplr", "flipud",
    "partition", "ravel", "repeat", "reshape", "roll", "rot90", "sliding_window_view", "sort",
    "split", "squeeze", "take", "take_along_axis", "tile", "time_bucket", "unstack",
)  # fmt: skip
_PERMUTING = ("matrix_transpose", "moveaxis", "permute_dims", "swapaxes", "transpose")
_STACKING = ("column_stack", "dstack", "hstack", "stack", "vstack")
_ELEMENTWISE = ("around", "clip", "gradient", "map_overlap", "round", "ufunc", "where")
_RANKING = ("nanpercentile", "nanquantile", "percentile", "quantile")
_SHAPE_ONLY = ("empty_like", "full_like", "ones_like", "zeros_like")


def _means(x: Any) -> bool:
    return isinstance(x, Described) and x._meaning is not NONE


def _bare(x: Any) -> Any:
    return x._node if _means(x) else x


def _moving(
    function: _Function, *args: Any, _at: int = 0, _permutes: bool = False, **options: Any
) -> Any:
    if len(args) <= _at or not _means(x := args[_at]):
        return function(*args, **options)
    before, after = args[:_at], args[_at + 1 :]
    result, meaning = function(*before, x._node, *after, **options), x._meaning
    if not isinstance(result, Node):
        return type(result)(Described(part, meaning.of_part()) for part in result)
    if _permutes and meaning.dims:  # the lengths of a stand-in show where its axes go
        order = function(zeros(range(2, x.ndim + 2)), *after, **options).shape
        return Described(result, meaning._replace(dims=tuple(meaning.dims[n - 2] for n in order)))
    if meaning.place and result is not x._node and function.__name__ in ("expand_dims", "squeeze"):
        names = iter([name for name, length in zip(meaning.dims, x.shape) if length != 1])
        dims = tuple(None if length == 1 else next(names, None) for length in result.shape)
        return Described(result, meaning.of_part(dims))
    return Described(result, meaning if result is x._node else meaning.of_part())


def _picking(function: _Function, x: Any, /, *args: Any, **options: Any) -> Any:
    """`top_k`, whose positions mean nothing."""
    result = function(_bare(x), *args, **options)
    if not _means(x):
        return result
    return result._replace(values=Described(result.values, x._meaning.of_part()))


def _joining(
    function: _Function, arrays: Any, /, *args: Any, _extends: bool = False, **options: Any
) -> Any:
    if not isinstance(arrays, list | tuple):
        return function(arrays, *args, **options)
    if _extends and arrays and all(isinstance(part, Columns) for part in arrays):
        if any(set(part.names) != set(arrays[0].names) for part in arrays):
            raise ValueError("the tables must all have the same columns")
        columns = {
            name: _joining(function, [t[name] for t in arrays], *args, _extends=True, **options)
            for name in arrays[0].names
        }
        return Columns(columns, arrays[0].attrs)
    result = function(list(map(_bare, arrays)), *args, **options)
    new_axis = options.get("axis", args[0] if args else 0) if function.__name__ == "stack" else None
    return _joined(result, list(filter(_means, arrays)), _extends, new_axis)


def _appending(function: _Function, *args: Any, **options: Any) -> Any:
    result = function(*map(_bare, args), **options)
    return _joined(result, list(filter(_means, args[:2])), True)


def _joined(
    result: Node, parts: list[Described], extends: bool, new_axis: int | None = None
) -> Node | Described:
    """Parts that disagree are joined as asked, as features are, but the result claims nothing."""
    if not parts:
        return result
    first = next((part for part in parts if part._meaning.origin), parts[0])
    found = [difference for part in parts for difference in differences(first, part)]
    if found or (first._meaning.packing and result.dtype.kind != first.dtype.kind):
        if found and extends and result.shape[1:] == first.shape[1:]:
            warn(found[0].message)
        else:
            for part in parts:
                part._meaning.warn_if_packed()
        return result
    meaning = merged([part._meaning for part in (first, *parts)])
    if meaning.place and meaning.dims and new_axis is not None:
        at = new_axis % result.ndim
        return Described(result, meaning.of_part((*meaning.dims[:at], None, *meaning.dims[at:])))
    dims = meaning.dims * (result.ndim == first.ndim)
    return Described(result, unextended(meaning, first, result).of_part(dims))


def _elementwise(function: _Function, *args: Any, **options: Any) -> Any:
    """The values mean something new, but their axes are the same."""
    result, described = function(*args, **options), list(filter(_means, args))
    if not described or type(result) is not Node:
        return result
    whole = [x._meaning for x in described if x.shape == result.shape]
    if len(dims := {meaning.dims for meaning in whole} - {()}) != 1:
        return result
    places = [place for meaning in whole if (place := meaning.place)]
    return Described(
        result, Meaning("", placement.shared(places) if places else {}, *dims).of_grid()
    )


def _reducing(function: _Function, x: Any, /, *args: Any, _at: int = 0, **options: Any) -> Any:
    """An image stays where it is along the axes that are left. `_at` is the place of `axis`."""
    result = function(x, *args, **options)
    axis = options.get("axis", args[_at] if len(args) > _at else None)
    if axis is None or type(result) is not Node or not (_means(x) and x._meaning.place):
        return result
    gone, stays = normalize_axis_tuple(axis, x.ndim), options.get("keepdims")
    axes = [at for at in range(x.ndim) if stays or at not in gone]
    is_ranks = _at and np.ndim(options.get("q", args[0] if args else 0))  # which add axes
    if len(axes) != result.ndim or is_ranks or not x._meaning.dims:
        return result
    dims = tuple(None if at in gone else x._meaning.dims[at] for at in axes)
    return Described(result, x._meaning.of_grid().of_part(dims))


def of_image(function: _Function, *args: Any, **options: Any) -> Any:
    """The rule of `ooc.ndimage`. Each result that is like the image has its axes."""
    result = function(*args, **options)
    if isinstance(result, Columns):
        return Columns({name: Described(result[name]) for name in result.names}, {})

    image: Any = args[0] if args else options.get("input")
    if _means(image) and (rule := _RESAMPLING.get(function.__name__)):
        given = inspect.signature(function).bind(*args, **options).arguments
        meaning = image._meaning.of_grid()
        place = rule(meaning, image.shape, result.shape, **given)
        return Described(result, meaning.placed(place)) if result.ndim == image.ndim else result

    def described(node: Any) -> Any:
        return _elementwise(lambda image: node, image)

    return tuple(map(described, result)) if isinstance(result, tuple) else described(result)


def _zoomed(
    meaning: Meaning, before: Shape, after: Shape, grid_mode: bool = False, **_: Any
) -> Placement:
    """Each pixel lies where it was sampled."""
    place, ends = meaning.place, not grid_mode
    for name, old, new in zip(meaning.dims, before, after):
        if name and old and new and min(old, new) > ends and name not in placement.CHANNELS:
            step = (old - ends) / (new - ends)
            place = placement.sampled(place, name, 0 if ends else (step - 1) / 2, step)
        elif old != new or old is None:
            place = placement.along(place, {*meaning.dims} - {name})
    return place


def _warped(
    meaning: Meaning, before: Shape, after: Shape, matrix: Any = 1, offset: Any = 0, **given: Any
) -> Placement:
    """A shift moves the contents over the same grid. Only the user knows any other grid."""
    if (ndim := len(before)) != len(after):
        return {}
    matrix = np.asarray(matrix) if np.ndim(matrix) == 2 else np.eye(ndim) * matrix
    offset = matrix[:ndim, ndim] if matrix.shape[1] > ndim else given.get("shift", offset)
    changes = matrix[:ndim, :ndim] != np.eye(ndim)
    changed = changes.any(0) | changes.any(1) | np.not_equal(before, after)
    kept = [
        name
        for name, is_changed, by in zip(meaning.dims, changed, np.broadcast_to(offset, ndim))
        if not (is_changed or (by and name in placement.CHANNELS))
    ]
    return placement.along(meaning.place, kept)


_RESAMPLING: dict[str, _Function] = {"zoom": _zoomed, "shift": _warped, "affine_transform": _warped}


def _converting(function: _Function, x: Any, /, *args: Any, **options: Any) -> Any:
    if _means(x) and function(_bare(x), *args, **options) is x._node:
        return Described(x._node, x._meaning)
    return _elementwise(function, x, *args, **options)


def _shape_only(function: _Function, x: Any, /, *args: Any, **options: Any) -> Any:
    return function(_bare(x), *args, **options)


def _cleaning(function: _Function, x: Any, copy: bool = True, *args: Any, **options: Any) -> Any:
    """`nan_to_num`, the one function that can rebind its argument."""
    result = _elementwise(function, x, True, *args, **options)
    if copy or not isinstance(x, Described):
        return result
    x._node, x._meaning = to_node(result), getattr(result, "_meaning", NONE)
    return x


# Each is called with the function, and then its arguments.
RULES: dict[str, _Function] = {
    **dict.fromkeys((*UFUNCS, *_ELEMENTWISE), _elementwise),
    **dict.fromkeys((*reductions.__all__, *quantiles.__all__), _reducing),
    **dict.fromkeys(_RANKING, functools.partial(_reducing, _at=1)),
    **dict.fromkeys(("astype", "real"), _converting),
    **dict.fromkeys(_SHAPE_ONLY, _shape_only),
    **dict.fromkeys(_SELECTING, _moving),
    **dict.fromkeys(_PERMUTING, functools.partial(_moving, _permutes=True)),
    **dict.fromkeys(_STACKING, _joining),
    **dict.fromkeys(("concat", "concatenate"), functools.partial(_joining, _extends=True)),
    "compress": functools.partial(_moving, _at=1),
    "append": _appending,
    "top_k": _picking,
    "nan_to_num": _cleaning,
}
