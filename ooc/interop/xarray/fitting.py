"""`polyfit`, along the axis that the data lies in wherever that is accurate."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

import ooc
from ooc.api.array import Array
from ooc.interop.xarray.wrappers import holds_arrays


def polyfit(original: Any, labelled: Any, /, *args: Any, **options: Any) -> Any:
    """xarray would look for NaN first. A line can skip them in the pass that fits it."""
    call = inspect.signature(original).bind(labelled, *args, **options)
    given = call.arguments
    if holds_arrays(labelled) and given.get("skipna") is None and given["deg"] == 1:
        given["skipna"] = True
    return original(*call.args, **call.kwargs)


def least_squares(original: Any, lhs: Any, rhs: Any, **options: Any) -> Any:
    """The coefficients, and the sums of squared residuals. Those take a pass only if wanted."""
    if not isinstance(rhs, Array):
        return original(lhs, rhs, **options)
    length, terms = lhs.shape
    rcond = options.get("rcond") or np.finfo(float).eps * length
    is_determined = length > terms and np.linalg.cond(lhs) * rcond < 1
    is_line = terms == 2 and np.ptp(lhs[:, 1]) == 0  # weights would make the constant vary
    if rhs.dtype.kind == "c" or not is_determined or (options.get("skipna") and not is_line):
        return _by_series(original, lhs, rhs, options)
    y, columns = rhs.astype(float), [_down(column, rhs) for column in lhs.T]
    if options.get("skipna"):
        coefficients, has_residual = _line_through_valid(lhs, y)
    else:
        coefficients = [(_down(row, y) * y).sum(0) for row in np.linalg.pinv(lhs, 0)]
        has_residual = True
    errors = y - sum(ooc.multiply(column, c) for column, c in zip(columns, coefficients))
    squares = ooc.where(y == y, errors, 0 if options.get("skipna") else np.nan) ** 2
    return ooc.stack(coefficients), ooc.where(has_residual, squares.sum(0), np.nan)


def _down(values: np.ndarray, like: Array) -> Array:
    return ooc.asarray(values.reshape(-1, *[1] * (like.ndim - 1)))


def _line_through_valid(lhs: np.ndarray, y: Array) -> tuple[list[Array], Any]:
    """From five sums for each series. Abscissae are centred first, or the sums would cancel."""
    centre, constant = lhs[:, 0].mean(), lhs[0, 1]
    x, valid = _down(lhs[:, 0] - centre, y), y == y
    count = valid.sum(0)
    mean_x, mean_xx, mean_y, mean_xy = (
        ooc.where(valid, term, 0.0).sum(0) / count for term in (x, x * x, y, x * y)
    )
    variance = mean_xx - mean_x * mean_x
    has_slope = variance > 8 * np.finfo(float).eps * mean_xx
    slope = (mean_xy - mean_x * mean_y) / variance
    at = mean_x + centre
    shortest = mean_y / (at * at + constant * constant)  # as lstsq, for a single abscissa
    coefficients = [
        ooc.where(has_slope, slope, shortest * at),
        ooc.where(has_slope, (mean_y - slope * at) / constant, shortest * constant),
    ]
    return coefficients, has_slope & (count > 2)


def _by_series(original: Any, lhs: np.ndarray, rhs: Array, options: dict[str, Any]) -> Any:
    """xarray's own solver, on a block of whole series at a time."""

    def solve(series: np.ndarray) -> np.ndarray:
        return np.vstack(original(lhs, series.T, **options)).T

    terms = lhs.shape[1]
    series = rhs.reshape(len(rhs), -1).T
    dtype = np.result_type(rhs.dtype, float)
    fits = ooc.map_chunks(solve, series, dtype=dtype, row_shape=(terms + 1,)).T
    fits = fits.reshape(terms + 1, *rhs.shape[1:])
    return fits[:terms], fits[terms].real
