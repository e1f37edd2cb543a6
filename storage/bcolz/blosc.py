"""The Blosc 1 library inside numcodecs' wheel, called directly.

Its `_ctx` functions have no process-wide settings, release the GIL and fill buffers that we
reuse. Importing numcodecs itself would take longer than a small job. Large frames of the usual
kind take the faster way of `kernels/frames.py`, and are the same to any other reader.
"""

import ctypes
import functools
import struct
import threading
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from importlib.machinery import PathFinder
from importlib.util import find_spec

import numpy as np

from ooc.kernels.linking import Entry, link

CODECS = ("lz4", "lz4hc", "blosclz", "zlib", "zstd")
MAX_BYTES = 2**31 - 17
_MAX_BLOCK = 1 << 20  # of the sizes that Blosc chooses
WORTH_COMPILING = 128 << 10
_HEADER = struct.Struct("<BBBBIII")  # two versions, flags, typesize, nbytes, block size, frame size
_NUMBERS = struct.Struct("6Q")
_SHUFFLED_LZ4, _NOT_SPLIT = 0x21, 0x10  # flags


def _load() -> ctypes.CDLL:
    package = find_spec("numcodecs")
    module = package and PathFinder.find_spec("blosc", package.submodule_search_locations or [])
    if not module:
        raise ModuleNotFoundError("ooc needs numcodecs", name="numcodecs")
    return ctypes.CDLL(module.origin)


_library = _load()

# level, shuffle, typesize, nbytes, source, destination, its size, codec, block size, threads
_compress = _library.blosc_compress_ctx
_compress.argtypes = (
    *(c_int, c_int, c_size_t, c_size_t, c_void_p, c_void_p, c_size_t),
    *(c_char_p, c_size_t, c_int),
)

# frame, destination, its size, threads
_decompress = _library.blosc_decompress_ctx
_decompress.argtypes = (c_void_p, c_void_p, c_size_t, c_int)

# frame, first item, items, destination
decompress_items = _library.blosc_getitem
decompress_items.argtypes = (c_void_p, c_int, c_int, c_void_p)


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.block = np.empty(_MAX_BLOCK, np.uint8)
        self.address = self.block.ctypes.data


scratch = _Scratch()


@functools.cache
def lz4_address(encodes: bool) -> int:
    function = _library.LZ4_compress_fast if encodes else _library.LZ4_decompress_safe
    return ctypes.cast(function, c_void_p).value or 0


@functools.cache
def _coder(encodes: bool, typesize: int) -> Entry:
    def write_modules() -> list[str]:
        from ooc.kernels import frames

        return frames.coder(encodes, typesize)

    return link(f"frame {encodes} {typesize}", write_modules)


def _code(encodes: bool, typesize: int, frame: int, elements: int, nbytes: int, last: int) -> bool:
    numbers = _NUMBERS.pack(lz4_address(encodes), frame, elements, scratch.address, nbytes, last)
    return not _coder(encodes, typesize)((), numbers, 0, 0)


@functools.lru_cache(maxsize=64)
def is_usual(header: bytes, nbytes: int) -> bool:
    """Judged by the header's first 12 bytes."""
    *versions, flags, typesize, decoded, block, _ = _HEADER.unpack(header.ljust(_HEADER.size))
    return (
        (*versions, flags & ~_NOT_SPLIT, decoded) == (2, 1, _SHUFFLED_LZ4, nbytes)
        and typesize in (2, 4, 8)
        and 128 * typesize <= block <= min(nbytes, _MAX_BLOCK)
        and nbytes % typesize == block % typesize == 0
    )


def decode(frame: int, size: int, to: int, nbytes: int) -> bool:
    """From one address to another. `size` must be the frame's own, as its header gives it."""
    if nbytes >= WORTH_COMPILING and is_usual(header := ctypes.string_at(frame, 12), nbytes):
        return _code(False, header[3], frame, to, nbytes, size)
    return _decompress(frame, to, nbytes, 1) == nbytes


@functools.lru_cache(maxsize=64)
def lz4_header(level: int, typesize: int, nbytes: int, block: int) -> bytes:
    """Blosc's own choice of flags and blocks, which bcolz needs to be the same in every chunk."""
    size = min(nbytes, 2 * _MAX_BLOCK)
    zeros, frame = np.zeros(size, np.uint8), np.zeros(size + _HEADER.size, np.uint8)
    _compress(
        level, 1, typesize, size, zeros.ctypes.data, frame.ctypes.data, len(frame), b"lz4", block, 1
    )
    return frame[:4].tobytes() + nbytes.to_bytes(4, "little") + frame[8:12].tobytes()


def encode(
    source: int,
    nbytes: int,
    frame: int,
    codec: str,
    level: int,
    shuffle: int,
    typesize: int,
    block: int = 0,
) -> int:
    """The size of the frame, for which there must be room for `nbytes` and a header."""
    if nbytes >= WORTH_COMPILING and (codec, shuffle) == ("lz4", 1):
        header = lz4_header(level, typesize, nbytes, block)
        if is_usual(header, nbytes):
            ctypes.memmove(frame, header, len(header))
            _code(True, typesize, frame, source, nbytes, 10 - level)
            return ctypes.c_uint32.from_address(frame + len(header)).value
    room = nbytes + _HEADER.size
    size = _compress(
        level, shuffle, typesize, nbytes, source, frame, room, codec.encode(), block, 1
    )
    if size <= 0:
        raise MemoryError(f"Blosc could not compress {nbytes} bytes")
    return size


def decode_memory(nbytes: int) -> int:
    """The most that Blosc allocates to decode `nbytes`: three blocks, and zstd's state."""
    return 3 * min(nbytes, _MAX_BLOCK) + (192 << 10)


def encode_memory(nbytes: int, codec: str, level: int) -> int:
    """The most that Blosc allocates to encode `nbytes`: two blocks, and the codec's tables."""
    block = min(nbytes, _MAX_BLOCK)
    tables = {"lz4": 32 << 10, "zstd": (20 if level > 3 else 4) * block + (512 << 10)}
    return 2 * block + tables.get(codec, block + (512 << 10))
