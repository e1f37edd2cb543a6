"""`-`: CSV on standard input and output. ooc goes over a file more than once, so each has one."""

from __future__ import annotations

import os
import re
import shutil
import sys

import click

from ooc.storage.temporary import TemporaryFolder

_INPUT, _OUTPUT = "standard input", "standard output"


def _path(name: str) -> str:
    context = click.get_current_context()
    if __name__ not in context.meta:
        context.meta[__name__] = context.with_resource(TemporaryFolder())
    return os.path.join(context.meta[__name__], f"{name}.csv")


def standard_input() -> str:
    """The path of a copy, which lasts as long as the command."""
    if not os.path.exists(path := _path(_INPUT)):
        with open(path, "wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
    return path


def standard_output() -> str:
    """A path whose file is printed when the command ends, if one was published there."""
    path = _path(_OUTPUT)

    def show() -> None:
        if os.path.exists(path):
            with open(path, "rb") as file:
                os.unlink(path)
                shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()

    click.get_current_context().call_on_close(show)
    return path


def without_copies(message: str) -> str:
    """It names the pipes, and not the files that stand in for them."""
    return re.sub(rf"/\S*/ooc-\w+/\w+/({_INPUT}|{_OUTPUT})\.csv", r"\1", message)
