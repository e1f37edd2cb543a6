"""`astype` for Values, and the dtypes that LLVM has no arithmetic for."""

from __future__ import annotations

import numpy as np

from ooc.kernels.values import Value, intrinsic, vector_type, where

FLOAT16, FLOAT32, FLOAT64 = (np.dtype(code) for code in "efd")


def is_fusible(dtype: np.dtype) -> bool:
    """Whether a kernel can hold this dtype. Strings, records and long doubles go to NumPy."""
    return dtype.kind in "biufcmM" and dtype.char not in "gG"


def can_cast(old: np.dtype, new: np.dtype) -> bool:
    if not (is_fusible(old) and is_fusible(new)):
        return False
    if any(dtype.kind == "c" and not dtype.isnative for dtype in (old, new)):
        return False
    if old.kind in "mM" or new.kind in "mM":  # changing the unit may need a calendar
        return old.newbyteorder("=") == new.newbyteorder("=") or "i" in (old.kind, new.kind)
    return True


def cast(x: Value, dtype: np.dtype) -> Value:
    old = x.dtype
    if old == dtype:
        return x
    if not old.isnative:
        return cast(_swap_bytes(x), dtype)
    if not dtype.isnative:
        return _swap_bytes(cast(x, dtype.newbyteorder("=")))
    if dtype.kind == "c":
        part = np.finfo(dtype).dtype
        real = cast(complex_part(x, 0) if old.kind == "c" else x, part)
        return make_complex(
            real, cast(complex_part(x, 1), part) if old.kind == "c" else real.like(0)
        )
    if old.kind == "c":
        real = cast(complex_part(x, 0), dtype)
        return real | cast(complex_part(x, 1), dtype) if dtype.kind == "b" else real
    if old == FLOAT16:
        return cast(_widen_half(x), dtype)
    if dtype == FLOAT16:
        return _narrow_to_half(x if old == FLOAT32 else x.convert(FLOAT64))
    if old.kind == "f" and dtype.kind in "iu":
        return _float_to_integer(x, dtype)
    return x.convert(dtype)


def complex_part(z: Value, imaginary: int) -> Value:
    part = np.finfo(z.dtype).dtype
    pairs = Value(z.function, "", part, 2 * z.lanes)
    return pairs.derive(f"bitcast {z} to {pairs.type}").pick(range(imaginary, 2 * z.lanes, 2))


def make_complex(real: Value, imaginary: Value) -> Value:
    dtype, lanes = np.result_type(real.dtype, np.complex64), real.lanes
    if lanes == 1:
        pairs = real.splat(2).pick([0, 2], imaginary.splat(2))
    else:
        pairs = real.pick([i + half for i in range(lanes) for half in (0, lanes)], imaginary)
    return real.derive(f"bitcast {pairs} to {vector_type(f'i{8 * dtype.itemsize}', lanes)}", dtype)


def _swap_bytes(x: Value) -> Value:
    return intrinsic("bswap", x.view(f"u{x.dtype.itemsize}")).view(x.dtype.newbyteorder())


def _float_to_integer(x: Value, dtype: np.dtype) -> Value:
    """C leaves values that do not fit undefined. They come out as on x86, on every CPU."""
    via = np.dtype(np.int32 if dtype.itemsize < 4 or dtype == np.int32 else np.int64)
    lowest = -(1 << 8 * via.itemsize - 1)
    result = where(abs(x) < -lowest, x.convert(via), lowest).convert(dtype)
    if dtype == np.uint64:
        return where(x >= -lowest, where(x < 2.0**64, x.convert(dtype), 0), result)
    return result


def _widen_half(x: Value) -> Value:
    bits = x.view(np.uint16).convert(np.uint32)
    magnitude = (bits & 0x7FFF) << 13
    finite = (magnitude.view(FLOAT32) * 2.0**112).view(np.uint32)
    wide = where(magnitude >= 0x7C00 << 13, magnitude | 0x7F800000, finite)
    return (wide | (bits & 0x8000) << 16).view(FLOAT32)


def _narrow_to_half(x: Value) -> Value:
    """Round once, in x's own precision, by adding a power of two that pushes the rest out."""
    unsigned, info = np.dtype(f"u{x.dtype.itemsize}"), np.finfo(x.dtype)
    size, fraction = abs(x), int(info.nmant)
    exponent = where(size < 2.0**-14, 2.0**-14, size).view(unsigned) >> fraction
    pusher = (exponent + (fraction - 10)) << fraction
    steps = (size + pusher.view(x.dtype)).view(unsigned) - pusher
    bits = ((exponent - (int(info.maxexp) - 15)) << 10) + steps
    bits = where(x != x, 0x7E00, where(size >= 65520, 0x7C00, bits))
    sign = x.view(unsigned) >> (info.bits - 1) << 15
    return (bits | sign).convert(np.uint16).view(FLOAT16)
