"""The options that commands share, and the values that click makes of them."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any

import click

from ooc.errors import Option
from ooc.options import parse_size
from ooc.storage.formats import FORMATS

_ARGUMENT = " "  # keeps click from taking what follows for an option


class _Path(click.Path):
    """Only for completion: opening a path gives the better errors."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value.removeprefix(_ARGUMENT) if value.startswith(f"{_ARGUMENT}-") else value


PATH = _Path()
COUNT = click.IntRange(1)
CSV_DIALECT = ("delimiter", "encoding", "decimal")
_FORMAT = click.Choice([known.name for known in FORMATS])


class Command(click.Command):
    """Takes "-a + b" and "-5:" for arguments, and prints its options in sections."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [p for p in self.get_params(ctx) if isinstance(p, click.Option)]
        names = {name for option in options for name in option.opts}
        valued = {name for option in options if not option.is_flag for name in option.opts}
        marked = []
        for before, word in zip(["", *args], args):
            negative = word.startswith("-") and not word.startswith("--") and word not in names
            negative = negative and before not in valued and "--" not in marked
            marked.append(_ARGUMENT * negative + word)
        return super().parse_args(ctx, marked)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Options"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


class _Option(click.Option):
    section: str


def _option(flags: str, help: str, metavar: str | None = None, **settings: Any) -> _Option:
    """Left out, an option is None, so that Python's default holds."""
    return _Option(flags.split(), help=help, metavar=metavar, default=None, **settings)


def _section(title: str, *options: _Option) -> list[click.Parameter]:
    for option in options:
        option.section = title
    return list(options)


def size(text: str) -> int:
    try:
        return parse_size("it", text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def statistics(requests: Sequence[str]) -> dict[str, tuple[Any, ...]]:
    """Reads each "NAME=COLUMN:STATISTIC:NUMBER" as `agg` takes it. Name and number are optional."""
    wanted: dict[str, tuple[Any, ...]] = {}
    for text in requests:
        found = re.fullmatch(r"(?:([^=]+)=)?(.+):([a-z]+)(?::(\d+\.?\d*|\.\d+))?", text, re.S)
        if not found:
            raise click.UsageError(f"give a statistic as NAME=COLUMN:STATISTIC, not as {text!r}")
        name, column, statistic, number = found.groups()
        if (name := name or f"{column}_{statistic}") in wanted:
            raise click.UsageError(f"two statistics are named {name!r}")
        wanted[name] = (column, statistic, float(number)) if number else (column, statistic)
    return wanted


def _names(text: str) -> list[str]:
    return text.split(",")


def integers(text: str) -> list[int]:
    return list(map(int, text.split(",")))


def _by_axis(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """Reads "A,B" as a tuple, and "time=A,lat=B" as a mapping."""

    def convert(text: str) -> Any:
        pairs = [part.rpartition("=")[::2] for part in text.split(",")]
        names, values = [name.strip() for name, _ in pairs], [read(value) for _, value in pairs]
        if not any(names):
            return tuple(values)
        if not all(names) or len(set(names)) < len(names):
            raise ValueError(f"{text!r} must name every dimension once, or none")
        return dict(zip(names, values))

    return convert


def _slice(text: str) -> slice:
    if text.count(":") != 1:
        raise ValueError(f"{text!r} is not START:STOP")
    return slice(*(int(end) if end.strip() else None for end in text.split(":")))


def _shards(text: str) -> Any:
    return int(text) if text.isdigit() else _by_axis(int)(text)


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _mapping(read: Callable[[str], Any], bare: bool = False) -> dict[str, Any]:
    """Settings for an option that is repeated as KEY=VALUE, or given as a JSON object."""

    def merge(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
        merged = {}
        for text in texts:
            key, equals, value = text.partition("=")
            if isinstance(whole := _json_or_text(text), dict):
                merged.update(whole)
            elif key and equals:
                merged[key] = read(value)
            elif bare and len(texts) == 1:
                return text
            else:
                raise click.BadParameter(f"{text!r} is neither KEY=VALUE nor a JSON object")
        return merged or None

    return {"multiple": True, "callback": merge}


# fmt: off
RUNNING = _section(
    "Running",
    _option("--threads", "Default: the usable cores.", "N", type=COUNT),
    _option("--memory", "Budget for working buffers, such as 200MB.", "SIZE", type=size),
    _option("--chunk-bytes", "Size of one streamed step. Default: 1MiB.", "SIZE", type=size),
    _option("--progress/--no-progress", "Default: on a terminal, after a second."),
    _option("--temp-dir", "Folder for staged work.", "DIR", type=click.Path(file_okay=False)),
    _option("--scheduler", "Run on this dask.distributed cluster.", "ADDRESS"),
)
WRITING = _section(
    "Writing",
    _option("--overwrite", "Replace an existing store.", is_flag=True),
    _option("--append", "Add the rows to an existing store.", is_flag=True),
    _option("--region", "Replace only this part of a store: 40:41,:,0:9 or time=40:41.", "SLICES",
            type=_by_axis(_slice)),
    _option("--resume", "Keep finished work if interrupted, and pick it up.", is_flag=True),
    _option("--durable/--no-durable", "Flush to the device. Default: if stored data changes."),
    _option("--format", "Default: by the suffix.", type=_FORMAT),
    _option("--member", "Name inside a container; the same as PATH::NAME.", "NAME"),
    _option("--chunklen", "Rows in a chunk. Default: about 1 MiB.", "ROWS", type=COUNT),
    _option("--chunks", "Of Zarr or HDF5, such as -1,32,32 or time=-1,lat=32. -1 is a whole axis.",
            "SIDES", type=_by_axis(int)),
    _option("--dims", "A name for each axis.", "A,B", type=_names),
    _option("--codec", "Such as lz4, zstd, zlib or none.", "NAME"),
    _option("--level", "Of compression.", "N", type=int),
    _option("--byte-shuffle/--no-byte-shuffle", "Default: on."),
    _option("--checksum/--no-checksum", "Store checksums. Default: on."),
    _option("--attrs", "An attribute. Repeatable.", "KEY=VALUE", **_mapping(_json_or_text)),
    _option("--column-attrs", "Those of a column. Repeatable.", "COLUMN=JSON",
            **_mapping(_json_or_text)),
    _option("--zarr-format", "Default: 3.", "2|3", type=click.IntRange(2, 3)),
    _option("--shards", "Rows in a Zarr shard, or sides as for --chunks.", "SIDES", type=_shards),
    _option("--levels", "Of an OME-Zarr pyramid, with the full image.", "N", type=COUNT),
    _option("--downsample", "Default: nearest for labels.", type=click.Choice(["mean", "nearest"])),
    _option("--scale", "The size of a pixel: 2,0.5,0.5 or z=2.", "SIZES", type=_by_axis(float)),
    _option("--unit", "Of those sizes, such as micrometer.", "NAME"),
    _option("--output-delimiter", "Of a CSV that is written.", "CHAR"),
    _option("--output-encoding", "Of a CSV that is written.", "NAME"),
    _option("--output-decimal", "Of a CSV that is written.", "CHAR"),
    _option("--escape-formulas/--no-escape-formulas",
            "Put ' before text that a spreadsheet would run. Default: warn."),
)
DATASETS = _section(
    "Whole datasets",
    _option("--members", "Variables or groups to keep, with coordinates.", "A,B", type=_names),
    _option("--dim", "To join files along. Default: the unlimited one, else time.", "NAME"),
)
READING = _section(
    "Reading",
    _option("--input-format", "Default: by the contents or the suffix.", type=_FORMAT),
    _option("--input-level", "Of an image's pyramid. Default: 0, the finest.", "N", type=int),
    _option("--columns", "The columns of a table to use.", "A,B", type=_names),
    _option("--storage-options", "For S3, such as profile=lab. Repeatable.", "KEY=VALUE",
            **_mapping(lambda text: {"true": True, "false": False}.get(text.lower(), text))),
) + _section(
    "CSV",
    _option("--delimiter", "One character, or 'tab'.", "CHAR"),
    _option("--encoding", "Default: UTF-8.", "NAME"),
    _option("--decimal", "The decimal mark.", "CHAR"),
    _option("--skip-rows", "Lines above the header.", "N", type=click.IntRange(0)),
    _option("--skip-footer", "Lines below the data.", "N", type=click.IntRange(0)),
    _option("--header/--no-header", "Whether the first row holds the names."),
    _option("--names", "A name for each column.", "A,B", type=_names),
    _option("--dtypes", "One type for all, or zip=str. Repeatable.", "[COLUMN=]TYPE",
            **_mapping(str, bare=True)),
    _option("--missing", "A cell that means no value. Repeatable.", "TEXT", multiple=True),
    _option("--date-format", "As for strptime.", "FORMAT"),
)
DECODING = _section(
    "Reading",
    _option("--decode", "Apply packing, fill values and valid_range.", is_flag=True),
    _option("--decode-times", "Read CF's times as dates.", is_flag=True),
    _option("--stack", "Join the matches of a pattern along a new first axis.", is_flag=True),
) + READING
# fmt: on


def given(settings: dict[str, Any], section: list[click.Parameter]) -> dict[str, Any]:
    """The options of a section that the user set."""
    values = {str(option.name): settings.get(str(option.name)) for option in section}
    return {name: value for name, value in values.items() if value not in (None, ())}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_typed(option: Option) -> str:
    """An option that a message of the library names, as it is typed in a shell."""
    name, value = option
    if value is None or isinstance(value, bool):
        return flag(f"no_{name}" if value is False else name)
    if isinstance(value, dict):
        pairs = (f"{key}={getattr(item, '__name__', item)}" for key, item in value.items())
        return " ".join(as_typed(Option(name, pair)) for pair in pairs)
    return f"{flag(name)} {shlex.quote(str(value))}"
