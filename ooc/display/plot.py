"""Pictures of arrays of any size. The engine reduces them to about one value for each pixel."""

from __future__ import annotations

import errno
import io
import math
import operator
import os
from pathlib import Path
from typing import Any

import numpy as np

from ooc.display.binning import bin_width, binned_columns, binned_rows, finite, mean, totals
from ooc.display.picture import Look, is_image
from ooc.display.summary import summarise
from ooc.errors import Message, Option, require, suggestion
from ooc.functions import reductions
from ooc.functions.elementwise import Term, astype
from ooc.functions.groups import histogram
from ooc.functions.operands import as_node
from ooc.graph.node import Node
from ooc.meaning.described import Described
from ooc.options import warn_of_writing

Range = tuple[float, float] | None


def plot(
    array: Described,
    kind: str | None = None,
    *,
    path: Any = None,
    ax: Any = None,
    bins: int | None = None,
    range: Range = None,
    title: str | None = None,
    overwrite: bool = False,
    cmap: Any = None,
    project: str | None = None,
    channels: Any = None,
    contrast: Range = None,
    **options: Any,
) -> Any:
    """Draw a "line", "heatmap", "image" or "histogram", and give the matplotlib Axes.

    `bins` is the most points, cells on a side, or bars, and `range` the values to cover. With
    `path` the figure is saved. Other options are `evaluate`'s. NaN and infinities are left out.

    An image shows the middle plane, or with `project` the "max", "mean" or "min" of all planes.
    `channels` picks those to blend, and `contrast` the percentiles that become black and white.
    """
    look = {"project": project, "channels": channels, "contrast": contrast}
    look = {name: value for name, value in look.items() if value is not None}
    if kind is None:
        kind = "image" if look or is_image(array) else "line" if array.ndim == 1 else "heatmap"
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {', '.join(_KINDS)}, not {kind!r}")
    draw, least_axes, default_bins = _KINDS[kind]
    if array.ndim < least_axes:
        raise ValueError(
            f"a {kind} needs {least_axes} or more axes, and the shape is {array.shape}"
        )
    if bins is not None and operator.index(bins) < 1:
        raise ValueError(f"bins must be at least 1, not {bins}")
    if range is not None and not -math.inf < range[0] < range[1] < math.inf:
        raise ValueError(f"range must be two finite numbers in rising order, not {range}")
    for name in [*look] * (kind != "image") + ["cmap"] * (cmap is not None and least_axes < 2):
        raise ValueError(Message(Option(name), f" does not apply to a {kind}"))
    if contrast is not None and (range or not 0 <= contrast[0] < contrast[1] <= 100):
        raise ValueError("contrast is two rising percentiles from 0 to 100, in the place of range")
    warn_of_writing(options)
    values: Any = array if kind == "image" else _as_numbers(Term(as_node(array)), array.dtype)
    look |= {"cmap": cmap} if least_axes == 2 else {}
    matplotlib = require("matplotlib", "plot")
    if isinstance(cmap, str) and cmap not in matplotlib.colormaps:
        raise ValueError(f"there is no colour map {cmap!r}{suggestion(cmap, matplotlib.colormaps)}")
    image_format = None if path is None else _check_image_path(Path(path), overwrite)
    ax = _new_axes(shown=path is None) if ax is None else ax

    if value_axis := draw(ax, values, bins or default_bins, range, options, **look):
        value_axis.set_label_text(_label(array), parse_math=False)
    if array.dtype.kind == "M":
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        value_axis.set_major_locator(locator := AutoDateLocator())
        value_axis.set_major_formatter(ConciseDateFormatter(locator))
    if title:
        ax.set_title(title, parse_math=False)
    if path is not None:
        ax.figure.savefig(image := io.BytesIO(), format=image_format)  # may fail: no file yet
        with open(path, "wb" if overwrite else "xb") as file:
            file.write(image.getbuffer())
    return ax


def _check_image_path(path: Path, overwrite: bool) -> str:
    from matplotlib.backend_bases import FigureCanvasBase

    known = FigureCanvasBase.get_supported_filetypes()
    if (suffix := path.suffix[1:].lower()) not in known:
        raise ValueError(f"{path}: an image's suffix must be one of {', '.join(known)}")
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path.parent))
    if path.exists() and not overwrite:
        raise FileExistsError(
            Message(f"{path} exists: use ", Option("overwrite", True), " to replace it")
        )
    return suffix


def _new_axes(shown: bool) -> Any:
    if shown:
        from matplotlib.pyplot import figure
    else:
        from matplotlib.figure import Figure as figure  # needs no display, and is not kept
    return figure(figsize=(9, 5), dpi=120, layout="constrained").add_subplot()


def _as_numbers(x: Term, dtype: np.dtype) -> Term:
    if dtype.kind == "M":
        from_epoch = x - np.datetime64(require("matplotlib.dates", "plot").get_epoch(), "s")
        return from_epoch / np.timedelta64(1, "D")
    if dtype.kind == "m":
        return x / np.timedelta64(1, "s")
    if dtype.kind not in "biuf":
        advice = ": take its abs, real or imag" * (dtype.kind == "c")
        raise TypeError(f"cannot plot dtype {dtype}{advice}")
    return x


def _label(array: Described) -> str:
    attrs = array.attrs
    units = "seconds" if array.dtype.kind == "m" else attrs.get("units")
    name = attrs.get("long_name") or attrs.get("standard_name") or "value"
    return f"{name} ({units})" if units else str(name)


def _line(ax: Any, array: Term, bins: int, span: Range, options: dict[str, Any]) -> Any:
    def summary(x: Term) -> list[Node]:
        names, parts = ("sum", "sum", "min", "max"), [finite(x, np.inf), finite(x, -np.inf)]
        return [
            binned_rows(name, getattr(reductions, name)(part, tuple(range(1, part.ndim))), bins)
            for name, part in zip(names, totals(x) + parts)
        ]

    [(shape, (total, count, low, high))] = summarise([(array, summary)], options)
    width = bin_width(shape[0], bins)
    starts = np.arange(len(total), dtype=float) * width
    middles = (starts + np.minimum(starts + width, shape[0]) - 1) / 2
    neighbours = np.pad(count > 0, 1)
    alone = (count > 0) & ~neighbours[:-2] & ~neighbours[2:]  # which no line would reach
    dots = {"marker": ".", "markevery": alone}
    (line,) = ax.plot(middles, mean(total, count), linewidth=1, label="mean", **dots)
    if (each := width * math.prod(shape[1:])) > 1:
        band = {"color": line.get_color(), "alpha": 0.3, "label": "min to max"}
        ax.fill_between(middles, low, high, where=count > 0, **band)
        ax.legend(title=f"of {each:,} values", loc="best")
    ax.ticklabel_format(axis="x", scilimits=(0, 5))
    ax.set(xlabel="row", xlim=(-0.5, shape[0] - 0.5), ylim=span)
    return ax.yaxis


def _heatmap(
    ax: Any, array: Term, bins: int, span: Range, options: dict[str, Any], cmap: Any
) -> Any:
    leading = tuple(range(array.node.ndim - 2))

    def summary(x: Term) -> list[Node]:
        planes = [binned_columns(part, bins) for part in totals(x)]
        planes = [reductions.sum(plane, leading) for plane in planes] if leading else planes
        return [binned_rows("sum", plane, bins) for plane in planes]

    [(shape, (total, count))] = summarise([(array, summary)], options)
    height, width = (cells * bin_width(n, bins) for cells, n in zip(total.shape, shape[-2:]))
    low, high = span or (None, None)
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    image = ax.imshow(mean(total, count), cmap, aspect="auto", extent=extent, vmin=low, vmax=high)
    averaged = f" (mean over axis {', '.join(map(str, leading))})" if leading else ""
    ax.set(xlim=(-0.5, shape[-1] - 0.5), xlabel=f"axis {len(shape) - 1}{averaged}")
    ax.set(ylim=(shape[-2] - 0.5, -0.5), ylabel=f"axis {len(shape) - 2}")
    return ax.figure.colorbar(image, ax=ax).ax.yaxis


def _image(
    ax: Any,
    array: Described,
    bins: int,
    span: Range,
    options: dict[str, Any],
    cmap: Any,
    contrast: Range = None,
    **choice: Any,
) -> Any:
    look = Look(array, **choice)
    array._meaning.without("_FillValue").warn_if_packed()
    if cmap is not None and len(look.channels) > 1:
        raise ValueError(
            Message(Option("cmap"), " is for one channel: pick it with ", Option("channels"))
        )
    picture = look.picture(look.coarsest(bins // 2), bins, options)
    limits = look.limits(picture, contrast) if span is None else [span] * len(picture.planes)
    height, width = (n * cell for n, cell in zip(picture.planes[0].shape, picture.cell))
    place = {"extent": (-0.5, width - 0.5, height - 0.5, -0.5), "aspect": look.aspect}
    if len(picture.planes) > 1:
        ax.imshow(picture.blended(limits), **place)
    else:
        (low, high), colours = limits[0], "gray" if cmap is None else cmap
        image = ax.imshow(picture.planes[0], colours, vmin=low, vmax=high, **place)
    rows, columns = look.plane
    ax.set(xlim=(-0.5, array.shape[columns] - 0.5), ylim=(array.shape[rows] - 0.5, -0.5))
    ax.set_xlabel(look.name(columns) + f" ({look.caption})" * bool(look.caption), parse_math=False)
    ax.set_ylabel(look.name(rows), parse_math=False)
    return ax.figure.colorbar(image, ax=ax).ax.yaxis if len(picture.planes) == 1 else None


def _histogram(ax: Any, array: Term, bins: int, span: Range, options: dict[str, Any]) -> Any:
    if span is None:
        low, high = summarise([(array, _extremes)], options)[0][1]
        span = (float(low), float(high)) if low <= high else (0, 1)
        if (
            array.node.dtype.kind != "f"
        ):  # bars that cover unequal numbers of integers would mislead
            values = int(span[1] - span[0]) + 1
            bins = bin_width(values, width := bin_width(values, bins))
            span = span[0] - 0.5, span[0] - 0.5 + bins * width
        if span[1] - span[0] < (least := 4 * bins * np.spacing(max(map(abs, span)))):
            span = span[0] - max(least, 0.5), span[1] + max(least, 0.5)
    counted = [(array, lambda x: histogram(astype(x, float), bins, span))]
    [(_, (counts, edges))] = summarise(counted, options)
    ax.stairs(counts, edges, fill=True)
    ax.set(ylabel="count")
    return ax.xaxis


def _extremes(x: Term) -> list[Node]:
    return [reductions.min(finite(x, np.inf)), reductions.max(finite(x, -np.inf))]


_KINDS: dict[str, tuple[Any, int, int]] = {
    "line": (_line, 1, 1000),
    "heatmap": (_heatmap, 2, 500),
    "image": (_image, 2, 1200),
    "histogram": (_histogram, 1, 100),
}
