"""The options of an evaluation, and their defaults."""

from __future__ import annotations

import contextlib
import operator
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ooc.errors import Message, Option, suggestion
from ooc.storage import system
from ooc.storage.formats import DEFAULTS
from ooc.storage.protocols import WriteOptions
from ooc.warning import warn

_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


class Options(NamedTuple):
    threads: int
    memory: int
    chunk_bytes: int
    progress: bool | None
    executor: Any
    temp_dir: str | None
    write: WriteOptions


NAMES = frozenset({*Options._fields, *WriteOptions._fields} - {"write", "groups"})


def parse_size(name: str, size: Any) -> int:
    """Bytes, from a number or from text such as "200MB" or "1.5 GiB"."""
    if isinstance(size, str):
        found = re.fullmatch(r"\s*(\d+\.?\d*(?:e\d\d?)?)\s*([a-z]*)\s*", size.lower())
        if not found or found[2] not in _UNITS:
            raise ValueError(f'{name} must be bytes or a size such as "200MB", not {size!r}')
        size = float(found[1]) * _UNITS[found[2]]
    if not size >= 1:
        raise ValueError(f"{name} must be at least one byte, not {size!r}")
    return int(size)


def format_size(nbytes: float) -> str:
    power = sum(nbytes >= 999.5 * 1000**n for n in range(6))
    return f"{nbytes / 1000**power:.3g} {['B', 'kB', 'MB', 'GB', 'TB', 'PB', 'EB'][power]}"


def resolve(given: Mapping[str, Any]) -> Options:
    for name in given.keys() - NAMES:
        raise TypeError(f"unknown option {name!r}{suggestion(name, NAMES)}")
    values = {k: v for k, v in {**DEFAULTS.get({}), **given}.items() if v is not None}
    threads = (
        operator.index(values.pop("threads")) if "threads" in values else system.usable_cores()
    )
    if threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    memory = (
        values.pop("memory") if "memory" in values else min(1 << 30, system.usable_memory() // 4)
    )
    values["chunk_bytes"] = parse_size("chunk_bytes", values.get("chunk_bytes", 1 << 20))
    temp_dir = values.pop("temp_dir", None)
    if temp_dir is not None and not os.path.isdir(temp_dir := os.path.abspath(temp_dir)):
        raise FileNotFoundError(f"temp_dir {temp_dir} is not a folder")
    progress, executor = values.pop("progress", None), values.pop("executor", None)
    return Options(
        threads, parse_size("memory", memory), values["chunk_bytes"], progress, executor, temp_dir,
        WriteOptions(**values),
    )  # fmt: skip


def warn_of_writing(given: Mapping[str, Any]) -> None:
    """For a call that stores nothing. Defaults from `config` are for the calls that do."""
    for name, default in WriteOptions._field_defaults.items():
        if name != "chunk_bytes" and given.get(name) is not None and given[name] is not default:
            warn(Message(Option(name), " has no effect, since no result is stored"))


@contextlib.contextmanager
def config(**options: Any) -> Iterator[None]:
    """Set defaults for the options of `evaluate`, within a `with` block in this thread."""
    for name in options.keys() & {"overwrite", "append", "region"}:
        raise TypeError(f"{name} cannot be a default: give it to the call that needs it")
    resolve(options)
    token = DEFAULTS.set({**DEFAULTS.get({}), **options})
    try:
        yield
    finally:
        DEFAULTS.reset(token)
