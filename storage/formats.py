"""The table of formats, and the two ways in: `open_store` and `create_output`.

A format is one row of `FORMATS`, and a module with these functions, where `path` is a str:

    open_store(path, member, **reading_options) -> Source | TableSource
    create_output(path, options, dry) -> Output
    open_group(path, member, **reading_options) -> Group | None        if it `nests`
    open_contents(path, member, only, **reading_options) -> Contents | None     likewise
    list_members(path, **reading_options) -> list[str]                 if it `nests`
    salvage(path) -> what still opens of a damaged store               optional
"""

from __future__ import annotations

import errno
import importlib
import inspect
import json
import os
import re
from collections.abc import Container, Iterable, Mapping
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import FormatError, Message, Option, suggestion, without_secrets
from ooc.storage.conventions import DIMENSIONS, FILL, TYPES, Group, check_notes
from ooc.storage.protocols import Contents, Output, Source, TableSource, WriteOptions
from ooc.storage.staging import recover
from ooc.warning import warn

DEFAULTS: ContextVar[Mapping[str, Any]] = ContextVar("ooc.config")


class Format(NamedTuple):
    name: str
    module: str  # under ooc.storage; imported when first used
    suffixes: tuple[str, ...]
    options: tuple[str, ...] = ()  # of writing, beside those that every format has
    markers: tuple[str, ...] = ()  # files that identify a folder, whatever its suffix
    magic: tuple[bytes, ...] = ()  # first bytes that identify a file, whatever its suffix
    schemes: tuple[str, ...] = ()
    nests: bool = False  # whether a member may itself be a table
    holds: tuple[str, ...] = ("arrays", "tables")  # or "records": arrays of a structured dtype
    appends: bool = True
    has_attrs: bool = True
    notes: tuple[str, ...] = ()  # which of conventions' DIMENSIONS, TYPES and FILL it can store
    has_typed_attrs: bool = False  # whether a number among them has a dtype of its own

    def load(self) -> ModuleType:
        return importlib.import_module(f"ooc.storage.{self.module}")

    def reading_options(self) -> set[str]:
        parameters = inspect.signature(self.load().open_store).parameters
        return {name for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}

    def marks(self, path: str | os.PathLike[str]) -> bool:
        if self.magic and os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(8).startswith(self.magic)
        return any(os.path.isfile(os.path.join(path, marker)) for marker in self.markers)


_COMPRESSED = ("chunklen", "codec", "level", "checksum")
_SHUFFLED = (*_COMPRESSED, "byte_shuffle", "dims")
IMAGE_OPTIONS = ("levels", "scale", "unit", "downsample")
BCOLZ = Format(
    "bcolz", "bcolz", (".bcolz",), (*_SHUFFLED, "region"),
    markers=("meta/storage", "meta/sizes", "__rootdirs__"), notes=(DIMENSIONS, TYPES, FILL),
)  # fmt: skip
PARQUET = Format(
    "parquet", "tables.parquet", (".parquet", ".pq"), _COMPRESSED, holds=("tables",), appends=False
)
TIFF = Format(
    "tiff", "tiff", (".tif", ".tiff", ".btf", ".tf8"),
    ("codec", "level", "dims", "chunks", "scale", "unit"),
    magic=(b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    holds=("arrays",), appends=False, notes=(DIMENSIONS,),
)  # fmt: skip
FORMATS = (
    BCOLZ,
    Format("npy", "npy", (".npy",), holds=("arrays", "records"), has_attrs=False),
    Format(
        "zarr", "zarr", (".zarr",),
        (*_SHUFFLED, "zarr_format", "chunks", "shards", "region", *IMAGE_OPTIONS),
        markers=("zarr.json", ".zarray", ".zgroup"), nests=True,
        schemes=("s3://", "gs://", "https://", "http://"),
        notes=(DIMENSIONS, FILL),
    ),
    Format(
        "hdf5", "hdf5", (".h5", ".hdf5", ".he5", ".nc", ".nc4"), (*_SHUFFLED, "chunks"),
        nests=True, holds=("arrays", "tables", "records"),
        notes=(DIMENSIONS, TYPES, FILL), has_typed_attrs=True,
    ),
    Format(
        "netcdf3", "netcdf3", (), magic=(b"CDF\1", b"CDF\2", b"CDF\5"),
        nests=True, holds=("arrays",), appends=False,
    ),
    TIFF,
    PARQUET,
    Format(
        "csv", "tables.csv", (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".csv.zst", ".tsv.zst"),
        ("delimiter", "encoding", "decimal", "escape_formulas"),
        holds=("tables",), appends=False, has_attrs=False,
    ),
)  # fmt: skip
_IMAGE = re.compile(r"\.ome\.zarr/+(labels/+[^/]+/*)?$", re.IGNORECASE)  # or its labels
_PARTICULAR = {"storage_options", *(name for format in FORMATS for name in format.options)}
# These values ask for what a format without the option does anyway.
_AS_IT_IS: tuple[Any, ...] = (None, False, "none", {})


def find_format(path: str, name: str | None = None, *, existing: bool = False) -> Format:
    """The format called `name`, else that of the path: by its contents if it is `existing`."""
    if "://" in path:
        found = [f for f in FORMATS if path.startswith(f.schemes) and name in (None, f.name)]
        known = ", ".join(f"{f.name} at {' '.join(f.schemes)}" for f in FORMATS if f.schemes)
        problem = f"{without_secrets(path)}: only local paths and {known} are supported"
    elif name is not None:
        found = [f for f in FORMATS if f.name == name]
        problem = f"unknown format {name!r}: choose from {', '.join(f.name for f in FORMATS)}"
    else:
        filename = os.path.basename(path.rstrip("/")).lower()
        if existing and (marked := next((f for f in FORMATS if f.marks(path)), None)):
            return marked
        found = [f for f in FORMATS if filename.endswith(f.suffixes)]
        found += [f for f in FORMATS if f.name == "zarr" and _IMAGE.search(f"{path}/")]
        suffix = os.path.splitext(filename)[1]
        if not (suffix or existing):
            found.append(BCOLZ)
        known = " ".join(suffix for f in FORMATS for suffix in f.suffixes)
        problem = f"{path} is not a store" if existing else f"{path}: unknown suffix {suffix!r}"
        problem += f" (known suffixes: {known}; or name the format)"
    if not found:
        raise _UnknownFormatError(problem)
    return found[0]


class _UnknownFormatError(FormatError, ValueError):
    """Both an unsupported store and a bad argument."""


def _found(path: str, format: str | None, format_options: Mapping[str, Any]) -> Format:
    """The format of a store that is about to be read with these options."""
    if "://" not in path:
        recover(path)
        if not os.path.exists(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    if Path(path).is_fifo():
        raise FormatError(f"{path} is a pipe, and ooc reads more than once: save it to a file")
    found = find_format(path, format, existing=True)
    for name in format_options and sorted(format_options.keys() - found.reading_options()):
        hint = suggestion(name, found.reading_options())
        raise TypeError(
            f"{without_secrets(path)}: {found.name} has no option {name!r} for reading{hint}"
        )
    return found


def open_store(
    path: str | os.PathLike[str],
    member: str | None = None,
    *,
    format: str | None = None,
    **format_options: Any,
) -> Source | TableSource:
    """Open an array or a table, reading only metadata. `member` names one inside a container."""
    found = _found(path := os.fspath(path), format, format_options)
    store = found.load().open_store(path, member, **format_options)
    return pick_member(store, None if found.nests else member, path)


def open_contents(
    path: str,
    member: str | None = None,
    only: Container[str] | None = None,
    *,
    format: str | None = None,
    **format_options: Any,
) -> Contents | None:
    """Open all the members of a group, or `only` some. None if no group is there."""
    found = _found(path, format, format_options)
    return found.load().open_contents(path, member, only, **format_options) if found.nests else None


def open_group(path: str, member: str, *, format: str | None = None, **options: Any) -> Group:
    """One of those that `open_contents` has listed."""
    group: Group = _found(path, format, options).load().open_group(path, member, **options)
    return group


def list_members(path: str, *, format: str | None = None, **format_options: Any) -> list[str]:
    """The arrays and tables in a container, at any depth. None of them for any other store."""
    if "://" not in path and not os.path.exists(path):
        return []
    if not (found := find_format(path, format, existing=True)).nests:
        return []
    reading = {k: v for k, v in format_options.items() if k in found.reading_options()}
    names: list[str] = found.load().list_members(path, **reading)
    return names


def pick_member(store: Source | TableSource, member: str | None, path: str) -> Source | TableSource:
    """A table's column, for the formats that leave `member` to this."""
    if member is None or not isinstance(store, TableSource):
        return store
    if member not in store.columns:
        raise KeyError(f"{path} has no column {member!r}; it has {', '.join(store.columns)}")
    return store.columns[member]


def create_output(path: str | os.PathLike[str], options: WriteOptions, dry: bool = False) -> Output:
    """Check the path and the options and take the lock, so that a refusal precedes any work.

    A `dry` output writes nothing. It only gives the sinks that the write would have, to plan with.
    """
    path = os.fspath(path)
    if dry:
        options = options._replace(overwrite=not options.append, resume=False)
    if not path:
        raise ValueError("the output path is empty")
    refuse_dash(path)
    if "://" in path and not path.startswith("s3://"):
        raise _UnknownFormatError(f"{without_secrets(path)}: ooc writes to local paths and s3://")
    options = checked(options)
    existing = options.updates and os.path.isdir(path) and bool(os.listdir(path))
    if existing:
        recover(path)
    existing = existing or any(f.magic and f.marks(path) for f in FORMATS)
    format = find_format(path, options.format, existing=existing)
    if options.region is not None and "region" not in format.options:
        able = " and ".join(f.name for f in FORMATS if "region" in f.options)
        raise FormatError(f"{path}: a region can be written only in {able}, not in {format.name}")
    if options.groups is not None and not format.nests:
        raise FormatError(f"{path}: {format.name} cannot hold a group of arrays")
    lacking = _PARTICULAR.difference(format.options, ["storage_options"] * ("://" in path))
    asked = [name for name in sorted(lacking) if not _is_as_it_is(getattr(options, name))]
    warn_ignored(path, asked, f"{format.name} has no such option", options)
    output: Output = format.load().create_output(path, options, dry)
    return output


def is_pyramid(path: str, options: WriteOptions) -> bool:
    """Whether a write to Zarr is of an OME-Zarr image, or of its labels."""
    if options.groups is not None or options.region is not None:
        return False
    is_named = _IMAGE.search(f"{path}/{options.member or ''}")
    return bool(is_named) or any(getattr(options, name) is not None for name in IMAGE_OPTIONS)


def _is_as_it_is(value: Any) -> bool:
    return not isinstance(value, np.ndarray) and value in _AS_IT_IS


def checked(options: WriteOptions) -> WriteOptions:
    """In plain types, without contradictions."""
    if options.overwrite and options.append:
        raise ValueError("overwrite and append exclude each other")
    if options.region is not None:
        # A dataset's members are described for every write, as their dimensions are among that.
        if options.append or options.attrs or (options.column_attrs and options.groups is None):
            raise ValueError("a region changes only values, so it takes neither append nor attrs")
        options = options._replace(overwrite=False)
    if options.chunklen is not None:
        if not isinstance(options.chunklen, int | np.integer) or options.chunklen < 1:
            raise ValueError(f"chunklen must be a positive integer, not {options.chunklen!r}")
        if options.chunks is not None:
            raise ValueError("chunks and chunklen exclude each other")
        options = options._replace(chunklen=int(options.chunklen))
    if options.dims is not None:
        dims = (options.dims,) if isinstance(options.dims, str) else tuple(options.dims)
        if not all(isinstance(name, str) and name for name in dims):
            raise ValueError(f"dims must be a name for each axis, not {options.dims!r}")
        options = options._replace(dims=dims)

    def storable(attrs: Mapping[str, Any]) -> dict[str, Any]:
        check_notes(plain := json_attrs(attrs))
        return plain

    def each(by_name: Mapping[str, Any] | None) -> Any:
        return by_name and {name: storable(attrs) for name, attrs in json_attrs(by_name).items()}

    return options._replace(
        chunks=_sides("chunks", options.chunks),
        shards=_sides("shards", options.shards),
        attrs=None if options.attrs is None else storable(options.attrs),
        column_attrs=each(options.column_attrs),
        groups=each(options.groups),
    )


def _sides(name: str, given: Any) -> Any:
    def side(value: Any) -> int | None:
        is_number = isinstance(value, int | np.integer) and not isinstance(value, bool)
        if value is not None and not (is_number and (value > 0 or value == -1)):
            raise ValueError(
                f"{name} takes positive integers, or -1 for a whole axis: not {given!r}"
            )
        return None if value is None else int(value)

    if isinstance(given, Mapping):
        return {dimension: side(value) for dimension, value in given.items()}
    if isinstance(given, tuple | list | np.ndarray):
        return tuple(map(side, given))
    return side(given) if name == "shards" or given is None else (side(given),)


def warn_ignored(
    path: str | os.PathLike[str], names: Iterable[str], reason: str, options: Any = None
) -> None:
    """Say that options have no effect. Defaults of `ooc.config` apply only where they can."""
    defaults = DEFAULTS.get({})
    for name in names:
        if name not in defaults or defaults[name] != getattr(options, name, defaults[name]):
            warn(Message(f"{path}: the option ", Option(name), f" is ignored, as {reason}"))


def refuse_dash(path: str) -> None:
    if path == "-":
        raise ValueError("ooc needs a file, and '-' stands for a pipe: a file of that name is ./-")


def json_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `attrs` in JSON's own types, as it will be read back."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            if value.dtype.kind in "biuU" or value.dtype.char in "efd":
                return value.tolist()
            if value.dtype.kind in "MS":
                return value.astype(str).tolist()
        elif isinstance(value, Mapping):
            return dict(value)
        raise TypeError(f"attrs must be JSON values, which {value!r} is not")

    if not isinstance(attrs, Mapping) or not all(isinstance(key, str) for key in attrs):
        raise TypeError("attrs must be a mapping with string keys")
    converted: dict[str, Any] = json.loads(json.dumps(attrs, default=plain))
    return converted


def check_appendable(
    name: str, stored: Source, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> None:
    """Refuse rows that `stored` cannot hold exactly."""
    if not stored.shape:
        raise ValueError(f"cannot append to {name}, which is 0-d")
    if stored.variable_strings:
        raise FormatError(
            f"cannot append to {name}, which holds strings of variable length: "
            "save the old and the new rows together as a new store, with ooc.concat"
        )
    check_rows(name, shape, dtype, stored.shape[1:], stored.dtype)


def check_rows(
    name: str,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    row_shape: tuple[int, ...],
    stored_dtype: np.dtype[Any],
) -> None:
    if not shape or shape[1:] != row_shape:
        wanted = ", ".join(["n", *map(str, row_shape)]) if row_shape else "n,"
        raise ValueError(f"cannot append shape {shape} to {name}, which takes shape ({wanted})")
    if not is_lossless(dtype, stored_dtype):
        raise TypeError(
            f"cannot append {dtype} to {name}, which holds {stored_dtype}, without loss: "
            "save the old and the new rows together as a new store, with ooc.concat"
        )


def is_lossless(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """NumPy's safe casts, less those that change a value's meaning. See also `cast_exactly`."""
    if source.kind == "V":
        return np.can_cast(source, target, "equiv")
    same_family = source.kind == target.kind or {source.kind, target.kind} <= set("biufc")
    return same_family and np.can_cast(source, target, "safe")


def cast_exactly(rows: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """Make a cast that `is_lossless`. Large integers may yet round and far dates overflow."""
    if rows.dtype == dtype:
        return rows
    cast = rows.astype(dtype)
    if rows.dtype.kind in "iuMm" and rows.itemsize == 8:
        with np.errstate(invalid="ignore"):
            back = cast.real.astype(rows.dtype)
        if not np.array_equal(back.view(np.int64), rows.view(np.int64)):
            raise TypeError(f"these {rows.dtype} values cannot be stored as {dtype} without loss")
    return cast


def cast_memory(nbytes: int, source: np.dtype[Any], target: np.dtype[Any]) -> int:
    """The most that `cast_exactly` holds for a result of `nbytes`."""
    return 0 if source == target else 3 * nbytes
