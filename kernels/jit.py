"""Python functions to LLVM IR through numba, which is imported only when the cache misses."""

from __future__ import annotations

import functools
import json
import linecache
import re
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import KernelError
from ooc.kernels import cache
from ooc.kernels.snapshot import Snapshot, rebuild


class ArgumentType(NamedTuple):
    dtype: np.dtype
    ndim: int = 0  # 0 for a scalar
    contiguous: bool = True
    writable: bool = False


class Jitted(NamedTuple):
    name: str
    ir: str
    result: np.dtype | None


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
    name, ir, result = json.loads(entry)
    return Jitted(name, ir, np.dtype(result) if result else None)


def _run_numba(code: Snapshot, arguments: tuple[ArgumentType, ...], unique: str) -> list[Any]:
    import numba
    from numba.np.numpy_support import as_dtype

    def numba_type(argument: ArgumentType) -> Any:
        element, layout = numba.from_dtype(argument.dtype), "C" if argument.contiguous else "A"
        return (
            numba.types.Array(element, argument.ndim, layout, not argument.writable)
            if argument.ndim
            else element
        )

    def jit(function: Any) -> Any:
        checked = not function.__module__.startswith("ooc.")  # a user's wrong index must not crash
        return numba.njit(
            function, error_model="numpy", boundscheck=checked, no_cpython_wrapper=True,
            no_cfunc_wrapper=True, forceinline=not checked,
        )  # fmt: skip

    dispatcher = rebuild(code.function, jit)
    try:
        dispatcher.compile(tuple(map(numba_type, arguments)))
    except Exception as error:  # numba reports unsupported code through many unrelated classes
        raise KernelError(_shorten(code, error)) from None
    (compiled,) = dispatcher.overloads.values()
    returned = compiled.signature.return_type
    is_scalar = isinstance(returned, numba.types.Number | numba.types.Boolean) or (
        returned.name.startswith(("datetime64", "timedelta64"))
    )
    if not (is_scalar or returned == numba.types.none):
        raise KernelError(f"{code.location()} must return one number, not {returned}")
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
    return [name, ir, as_dtype(returned).str if is_scalar else None]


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
