"""From a description of a kernel to a function, compiling only what no cache holds."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path

from ooc.kernels import cache, jit, numpy_loops
from ooc.kernels.ops import OPS

Entry = Callable[[tuple, bytes, int, int], int]
_PROTOTYPE = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.py_object, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64
)
_loaded: dict[str, Entry] = {}
_MOST_LOADED = 1024


def link(key: str, write_modules: Callable[[], list[str]]) -> Entry:
    from ooc.kernels import native

    with cache.COMPILING:
        if key in _loaded:
            return _loaded[key]
        entry = cache.read(key)
        if entry is None:
            code, symbols = native.compile_object(write_modules())
            entry = " ".join(symbols).encode() + b"\n" + code
            cache.write(key, entry)
        names, _, code = entry.partition(b"\n")
        addresses, process = {}, ctypes.CDLL(None)
        for symbol in names.decode().split():
            if symbol.startswith(numpy_loops.PREFIX):
                addresses[symbol] = numpy_loops.address(symbol, lambda name: OPS[name].numpy)
            elif not hasattr(process, symbol):
                jit.start_runtime()
        if len(_loaded) >= _MOST_LOADED:
            del _loaded[next(iter(_loaded))]
        _loaded[key] = native.load_object(code, addresses, _PROTOTYPE)
        return _loaded[key]


def generated(write_modules: Callable[[], list[str]]) -> Callable[[], Entry]:
    """Decorates a function that writes one kernel. Calling it then gives that kernel, linked."""

    @functools.cache
    def entry() -> Entry:
        source = Path(write_modules.__code__.co_filename).read_text()
        return link(f"{write_modules.__name__} {source}", write_modules)

    return entry
