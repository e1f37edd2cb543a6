"""Python functions to LLVM IR through numba, which is imported only when the cache misses."""

from __future__ import annotations

import bisect
import functools
import json
import linecache
import operator
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import KernelError
from ooc.kernels import cache
from ooc.kernels.memory import field_types, record_type
from ooc.kernels.snapshot import Snapshot, rebuild
from ooc.warning import warn

_SUBTRACTING = (operator.sub, operator.isub, operator.neg, np.subtract, np.diff, np.negative)


class ArgumentType(NamedTuple):
    dtype: np.dtype
    ndim: int = 0  # 0 for a scalar, or for a tuple if the dtype has fields
    contiguous: bool = True
    writable: bool = False


class Jitted(NamedTuple):
    name: str
    ir: str
    result: np.dtype | None  # with fields, for a tuple
    wraps: list[tuple[int, int]]  # subtractions of unsigned numbers: which function, and its line


@functools.cache
def numba_version() -> str:
    import importlib.metadata

    return importlib.metadata.version("numba")


def start_runtime() -> None:
    """Make numba's allocator and helpers known to the linker."""
    from numba.core.registry import cpu_target
    from numba.core.runtime import rtsys

    rtsys.initialize(cpu_target.target_context)


@functools.lru_cache(maxsize=256)
def compile_function(code: Snapshot, arguments: tuple[ArgumentType, ...]) -> Jitted:
    key = f"{numba_version()} {code} {arguments}"
    with cache.COMPILING:
        entry = cache.read(key)
        if entry is None:
            entry = json.dumps(_run_numba(code, arguments, cache.digest(key))).encode()
            cache.write(key, entry)
    name, ir, result, wraps = json.loads(entry)
    dtype = record_type(result) if isinstance(result, list) else result and np.dtype(result)
    return Jitted(name, ir, dtype, wraps)


def warn_of_wrapping(code: Snapshot, jitted: Jitted) -> None:
    if not jitted.wraps:
        return
    functions: list[Any] = []
    rebuild(code.function, functions.append)
    number, nth = jitted.wraps[0]
    body = functions[number].__code__
    line = _lines(body)[: nth + 1][-1]
    source = linecache.getline(body.co_filename, line).strip()
    warn(
        f"kernel {code.name} ({body.co_filename}, line {line}) subtracts unsigned integers, which "
        "wrap around below zero to a huge number: cast the inputs first, as in "
        "x.astype(np.int64), or within the kernel, as in np.int64(a) - np.int64(b)"
        + f"\n    {source}".rstrip()
    )


def _lines(code: CodeType) -> list[int]:
    """Cached code counts lines by these, which stay the same when comments move a function."""
    return sorted({line for *_, line in code.co_lines() if line})


def _unsigned_subtractions(dispatcher: Any) -> Iterator[int]:
    import numba

    def subtracts(tree: Any) -> bool:  # of an array expression
        return isinstance(tree, tuple) and (tree[0] in _SUBTRACTING or any(map(subtracts, tree[1])))

    def is_unsigned(kind: Any) -> bool:
        kind = getattr(kind, "dtype", kind)
        return isinstance(kind, numba.types.Integer) and not kind.signed

    lines = _lines(dispatcher.py_func.__code__)
    for compiled in dispatcher.overloads.values():
        types = compiled.type_annotation.typemap
        for block in compiled.type_annotation.blocks.values():
            for step in block.find_insts(numba.core.ir.Assign):
                value, op = step.value, getattr(step.value, "op", None)
                if op == "arrayexpr":
                    used = value.list_vars()
                    found = subtracts(value.expr) and all(is_unsigned(types[v.name]) for v in used)
                else:
                    function = value.fn if op in ("binop", "inplace_binop", "unary") else None
                    if op == "call":
                        function = getattr(types[value.func.name], "typing_key", None)
                    found = function in _SUBTRACTING and is_unsigned(types[step.target.name])
                if found:
                    yield bisect.bisect_left(lines, step.loc.line)


def _run_numba(code: Snapshot, arguments: tuple[ArgumentType, ...], unique: str) -> list[Any]:
    import numba

    def numba_type(argument: ArgumentType) -> Any:
        if argument.dtype.names and not argument.ndim:
            return numba.types.Tuple(list(map(numba.from_dtype, field_types(argument.dtype))))
        element, layout = numba.from_dtype(argument.dtype), "C" if argument.contiguous else "A"
        return (
            numba.types.Array(element, argument.ndim, layout, not argument.writable)
            if argument.ndim
            else element
        )

    def jit(function: Any) -> Any:
        # A user's wrong index must not crash.
        checked = not (function.__module__ or "").startswith("ooc.")
        dispatchers.append(numba.njit(
            function, error_model="numpy", boundscheck=checked, no_cpython_wrapper=True,
            no_cfunc_wrapper=True, forceinline=not checked,
        ))  # fmt: skip
        return dispatchers[-1]

    dispatchers: list[Any] = []
    dispatcher = rebuild(code.function, jit)
    try:
        dispatcher.compile(tuple(map(numba_type, arguments)))
    except Exception as error:  # numba reports unsupported code through many unrelated classes
        raise KernelError(_shorten(code, error)) from None
    (compiled,) = dispatcher.overloads.values()
    returned = _returned(code, compiled.signature.return_type)
    if compiled.library.has_dynamic_globals:
        raise KernelError(
            f"{code.location()} refers to a global array over 1 MB or a foreign pointer, "
            "which compiled code cannot keep: pass the array as an argument"
        )
    # numba's own names repeat from one process to the next, for different code.
    name, ir = f"user_{unique}", compiled.library.get_llvm_str()
    ir = re.sub(
        r"^define (?:linkonce_odr |weak_odr )?(?!internal|private)",
        "define internal ",
        ir,
        flags=re.M,
    )
    ir = ir.replace(compiled.fndesc.mangled_name, name)
    ir = re.sub(rf"^define internal (.*@\"?{name}\b)", r"define \1", ir, flags=re.M)
    wraps = [(at, line) for at, d in enumerate(dispatchers) for line in _unsigned_subtractions(d)]
    return [name, ir, returned, wraps]


def _returned(code: Snapshot, kind: Any) -> list[str] | str | None:
    """A dtype, or one for each item of a tuple."""
    from numba import types
    from numba.np.numpy_support import as_dtype

    if kind == types.none:
        return None
    is_tuple = isinstance(kind, types.BaseTuple) and len(kind) > 0
    items = list(map(types.unliteral, kind if is_tuple else [kind]))
    for item in items:
        is_time = item.name.startswith(("datetime64", "timedelta64"))
        if not (is_time or isinstance(item, types.Number | types.Boolean)):
            raise KernelError(
                f"{code.location()} must return one number or a tuple of them, not {kind}"
            )
    dtypes = [as_dtype(item).str for item in items]
    return dtypes if is_tuple else dtypes[0]


def _shorten(code: Snapshot, error: Exception) -> str:
    """numba's page of text as the reason and the user's line."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    lines = [line.strip() for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith("Failed in nopython")]
    reason = " ".join(lines[: 2 if lines[0].endswith(":") else 1])[:300]
    places = re.findall(r'File "([^"]+)", line (\d+)', text)
    filename = code.function.__code__.co_filename
    number = next((int(n) for path, n in places if filename.endswith(path.lstrip("./"))), None)
    source = linecache.getline(filename, number or code.function.__code__.co_firstlineno).strip()
    return f"{code.location(number)} does not compile: {reason}\n    {source}".rstrip()
