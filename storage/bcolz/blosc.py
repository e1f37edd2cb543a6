"""The Blosc 1 library inside numcodecs' wheel, called directly.

Its `_ctx` functions have no process-wide settings, release the GIL and fill buffers that we
reuse. Importing numcodecs itself would take longer than a small job.
"""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from importlib.machinery import PathFinder
from importlib.util import find_spec

CODECS = ("lz4", "lz4hc", "blosclz", "zlib", "zstd")
MAX_BYTES = 2**31 - 17
_MAX_BLOCK = 1 << 20  # of the sizes that Blosc chooses


def _load() -> ctypes.CDLL:
    package = find_spec("numcodecs")
    module = package and PathFinder.find_spec("blosc", package.submodule_search_locations or [])
    if not module:
        raise ModuleNotFoundError("ooc needs numcodecs", name="numcodecs")
    return ctypes.CDLL(module.origin)


_library = _load()

# level, shuffle, typesize, nbytes, source, destination, its size, codec, block size, threads
compress = _library.blosc_compress_ctx
compress.argtypes = (
    *(c_int, c_int, c_size_t, c_size_t, c_void_p, c_void_p, c_size_t),
    *(c_char_p, c_size_t, c_int),
)

# frame, destination, its size, threads
decompress = _library.blosc_decompress_ctx
decompress.argtypes = (c_void_p, c_void_p, c_size_t, c_int)

# frame, first item, items, destination
decompress_items = _library.blosc_getitem
decompress_items.argtypes = (c_void_p, c_int, c_int, c_void_p)


def decode_memory(nbytes: int) -> int:
    """The most that Blosc allocates to decode `nbytes`: three blocks, and zstd's state."""
    return 3 * min(nbytes, _MAX_BLOCK) + (192 << 10)


def encode_memory(nbytes: int, codec: str, level: int) -> int:
    """The most that Blosc allocates to encode `nbytes`: two blocks, and the codec's tables."""
    block = min(nbytes, _MAX_BLOCK)
    tables = {"lz4": 32 << 10, "zstd": (20 if level > 3 else 4) * block + (512 << 10)}
    return 2 * block + tables.get(codec, block + (512 << 10))
