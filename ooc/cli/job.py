"""From a command's paths and options to calls of `ooc.open` and `ooc.evaluate`."""

from __future__ import annotations

import keyword
import os
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import click
from click import UsageError

import ooc
from ooc.api.faces import face
from ooc.cli import expression, pipes, printing
from ooc.cli.parameters import CSV_DIALECT, DECODING, RUNNING, WRITING, flag, given
from ooc.errors import FormatError, require
from ooc.meaning.attributes import unapplied
from ooc.meaning.described import unwarned
from ooc.meaning.patterns import join, matches
from ooc.storage.formats import Format, find_format, open_store
from ooc.storage.protocols import Source, TableSource
from ooc.storage.tables.partitions import parts

_CONNECT_SECONDS = 10


def split_member(text: str, is_output: bool = False) -> tuple[str, str | None]:
    path, _, member = (text, "", "") if os.path.exists(text) else text.partition("::")
    if path == "-":
        path = pipes.standard_output() if is_output else pipes.standard_input()
    return os.path.expanduser(path), member or None


class Invocation:
    """Hands each option to the inputs or the output that it concerns, and lets none go unused."""

    def __init__(self, settings: dict[str, Any], outputs: Sequence[str] = ()) -> None:
        self._running, self._reading = given(settings, RUNNING), given(settings, DECODING)
        self._unused = set(self._reading)
        self._outputs = [split_member(output, True) for output in outputs]
        self.writing = given(settings, WRITING)
        if self.writing and not outputs:
            raise UsageError(f"{flag(next(iter(self.writing)))} needs an output: give -o PATH")
        if "-" in outputs and self.writing.get("format", "csv") != "csv":
            raise UsageError("only CSV can go to a pipe: give a path")
        if {"overwrite", "append"} <= self.writing.keys():
            raise UsageError("--overwrite and --append exclude each other")

    def _format_of(self, path: str) -> Format | None:
        try:
            return find_format(path, self._reading.get("input_format"), existing=True)
        except FormatError:  # opening it says why
            return None

    def _take(self, *names: str) -> dict[str, Any]:
        self._unused -= set(names)
        return {name: self._reading[name] for name in names if name in self._reading}

    def uses(self, flag: str) -> bool:
        return bool(self._take(flag))

    def _options_for(self, path: str) -> dict[str, Any]:
        options = {"format": self._take("input_format").get("input_format")}
        if self._reading and (found := self._format_of(path)):
            options |= self._take(*found.reading_options())
            if "level" in found.reading_options() and (chosen := self._take("input_level")):
                options["level"] = chosen["input_level"]  # --level is that of compression
        return options

    def stores(self, texts: Sequence[str]) -> Iterator[tuple[str, str | None, dict[str, Any]]]:
        """The arguments of `open_store` for each path, and each match of a pattern."""
        for pattern, member in map(split_member, texts):
            for path, own in parts(pattern, matches(pattern)).items():
                yield path, member, self._options_for(path) | own

    def open_stores(self, text: str) -> dict[str, Source | TableSource]:
        return {
            path: open_store(path, member, **options)
            for path, member, options in self.stores([text])
        }

    def open(self, text: str, index: str | None = None) -> Any:
        value = self.join(self.open_stores(text))
        if isinstance(value, ooc.Array) and (packing := unapplied(value.attrs)):
            problem = f"{text} has {', '.join(packing)}, which only --decode applies"
            warnings.warn(problem, stacklevel=1)
            value = unwarned(value)
        return expression.select(value, index) if index else value

    def join(self, stores: dict[str, Source | TableSource], strict: bool = False) -> Any:
        decode, stack, dates = map(self.uses, ("decode", "stack", "decode_times"))
        value = face(join(stores, decode, stack, strict, dates))
        if isinstance(value, ooc.Table) and (chosen := self._take("columns")):
            return value[chosen["columns"]]
        return value

    def operand(self, text: str) -> Any:
        """A store, or a number if there is no such path."""
        for number in () if os.path.exists(text) else (int, float):
            try:
                return number(text)
            except ValueError:
                continue
        return self.open(text)

    def build(self, text: str, operands: Sequence[str]) -> Any:
        """The value of an expression, whose operands are NAME=PATH."""
        paths: dict[str, str] = {}
        for operand in operands:
            name, _, path = operand.partition("=")
            name = unicodedata.normalize("NFKC", name)  # as Python's parser does
            if not (path and name.isidentifier()) or keyword.iskeyword(name):
                raise UsageError(f"give an operand as NAME=PATH, not as {operand.strip()!r}")
            if name in paths:
                raise UsageError(f"the operand {name!r} is given twice")
            paths[name] = path
        return expression.build(text, {name: self.operand(path) for name, path in paths.items()})

    def check_all_used(self) -> None:
        for name in sorted(self._unused):
            raise UsageError(f"{flag(name)} does not apply to any of these files")

    def options(self, connect: bool = True) -> dict[str, Any]:
        """The options of `ooc.evaluate`, once the inputs are open."""
        options = {name.removeprefix("output_"): value for name, value in self.writing.items()}
        members = {member or options.get("member") for _, member in self._outputs}
        if len(members) > 1:
            raise UsageError("the outputs of one command must have the same member")
        options["member"] = members.pop() if members else None
        for path, _ in self._outputs:
            if "://" in path:
                options |= self._take("storage_options")
            if self._unused and find_format(path, options.get("format")).name == "csv":
                options = self._take(*self._unused.intersection(CSV_DIALECT)) | options
        self.check_all_used()
        options |= self._running
        if (address := options.pop("scheduler", None)) and connect:
            client = require("distributed", "dask").Client(address, timeout=_CONNECT_SECONDS)
            options["executor"] = click.get_current_context().with_resource(client)
        return options

    def deliver(self, value: Any, everything: bool = False) -> None:
        """Store the results, or print them if there is no output."""
        if not self._outputs and printing.is_plain(value):
            self.check_all_used()
            click.echo(str(value))
        elif not self._outputs:
            printing.show(results(value), everything, self.options())
        elif len(self._outputs) != len(found := results(value)):
            raise UsageError(f"give one -o for each result: there are {len(found)}")
        else:
            ooc.evaluate(found, storage=[path for path, _ in self._outputs], **self.options())


def results(value: Any) -> list[Any]:
    """The Arrays and Tables that a value stands for: a tuple is several."""
    found = list(value) if isinstance(value, tuple) else [value]
    for item in found:
        if isinstance(item, ooc.rolling | ooc.groupby):
            raise UsageError(f"end {type(item).__name__}(...) with a method, such as .mean()")
        if item is None:
            raise UsageError("the result is None, not an array")
    return [ooc.Table(item) if isinstance(item, dict) else ooc.asarray(item) for item in found]
