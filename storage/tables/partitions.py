"""Data sets whose folders, named `key=value`, hold columns that their files leave out."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from ooc.errors import FormatError
from ooc.storage.formats import FORMATS, PARQUET
from ooc.storage.protocols import Source
from ooc.warning import warn

_SUFFIXES = tuple(suffix for f in FORMATS if f.holds == ("tables",) for suffix in f.suffixes)
_LOGS = ("_delta_log", ".hoodie")  # of Delta Lake and Hudi, whose folders keep deleted rows
_NULL = "__HIVE_DEFAULT_PARTITION__"


class Key(NamedTuple):
    value: np.ndarray  # 0-d, of the type that suits the whole data set
    attrs: dict[str, Any]


class Constant(Source):
    """The column that a folder's name gives to a file."""

    chunklen = 1

    def __init__(self, name: str, key: Key, rows: int) -> None:
        self.name, self._value, self.attrs = name, key.value, key.attrs
        self.shape, self.dtype = (rows,), key.value.dtype

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        out[...] = self._value

    def fingerprint(self) -> str:
        return repr((self._value, self.shape))


def parts(pattern: str, matches: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The stores that a path or pattern stands for, each with its own options of `open_store`.

    A folder of Parquet files stands for those. Only folders below the one that was named, or from
    the first wildcard on, are columns: `runs/seed=1/out.parquet` is a file like any other.
    """
    paths = [file for path in matches for file in data_set(path) or [path]]
    named = PurePath(pattern).parts
    wild = [at for at, name in enumerate(named) if re.search(r"[*?[]", name)]
    depth = wild[0] if wild and not os.path.exists(pattern) else len(named)
    found = [_keys(path, depth) for path in paths]
    shared = [name for name in found[0] if all(name in keys for keys in found)]
    if odd := sorted(set().union(*found).difference(shared)):
        problem = f"only some files have a folder {odd[0]}=..., so that is not a column"
        warn(f"{pattern}: {problem}")
    columns = {name: _typed([keys[name] for keys in found]) for name in shared}
    return {
        path: {"partition": {name: keys[at] for name, keys in columns.items()}} if shared else {}
        for at, path in enumerate(paths)
    }


def data_set(folder: str) -> list[str]:
    """Its Parquet files, if it has nothing else but the hidden files that writers add."""
    found: list[str] = []
    if not os.path.isdir(folder):
        return found
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name in _LOGS:
                raise FormatError(
                    f"{folder} has a {entry.name}, which says which of its files count and which "
                    "ooc does not read: export the table, or give a pattern to take them all"
                )
            if entry.name.startswith((".", "_")) and "=" not in entry.name:
                continue
            if entry.is_file() and entry.name.lower().endswith(PARQUET.suffixes):
                found.append(entry.path)
            elif not (entry.is_dir() and "=" in entry.name):
                return []
            elif inner := data_set(entry.path):
                found += inner
            elif any(name[0] not in "._" for name in os.listdir(entry.path)):
                return []
    return sorted(sorted(found), key=natural)


def natural(name: str) -> list[Any]:
    """A key that sorts 2 before 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]


def _keys(path: str, depth: int) -> dict[str, str]:
    if not path.lower().endswith(_SUFFIXES):
        return {}
    pairs = (folder.partition("=") for folder in PurePath(path).parts[depth:-1])
    return {unquote(name): unquote(value) for name, equals, value in pairs if name and equals}


def _typed(texts: list[str]) -> list[Key]:
    """Integers, dates or booleans if all are written as writers write those, and else text."""
    present = [text for text in texts if text != _NULL]
    nulls: dict[str, Any] = {"ooc_nulls": True} if len(present) < len(texts) else {}

    def all_like(pattern: str) -> bool:
        return bool(present) and all(re.fullmatch(pattern, text, re.ASCII) for text in present)

    values = np.array(["" if text == _NULL else text for text in texts])
    if all_like(rf"0|-?[1-9]\d{{0,{14 if nulls else 17}}}"):
        values = np.array([np.nan if text == _NULL else int(text) for text in texts])
        nulls |= {"ooc_type": "int64"} if nulls else {}
    elif all_like("true|false") and not nulls:
        values = values == "true"
    elif all_like(r"\d{4}-\d\d-\d\d"):
        with suppress(ValueError):  # 30 February is text
            values, nulls = values.astype("M8[D]"), {}
    return [Key(values[at, ...], nulls) for at in range(len(texts))]
