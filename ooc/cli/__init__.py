"""The `ooc` command. Here every way of ending becomes one line and an exit status."""

from __future__ import annotations

import atexit
import gc
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click

from ooc.cli.commands import COMPLETION_VARIABLE, cli
from ooc.cli.parameters import DECODING, RUNNING, WRITING, flag
from ooc.errors import KernelError, printable


def main(arguments: Sequence[str] | None = None) -> int:
    if COMPLETION_VARIABLE in os.environ:
        cli.main(prog_name="ooc")
    if arguments is None:  # the process is ours: spare its exit a walk over every module
        atexit.register(gc.freeze)
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    context = None
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            context = cli.make_context(
                "ooc", list(sys.argv[1:] if arguments is None else arguments)
            )
            with context:
                cli.invoke(context)
        return 0
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as bare:
        bare.show()
        return bare.exit_code
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    except Exception as error:
        if context and context.params["traceback"]:
            raise
        if isinstance(error, BrokenPipeError):  # or Python fails again, flushing on its way out
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _say(f"error: {_cause(error)}", one_line=not isinstance(error, KernelError))
        return error.exit_code if isinstance(error, click.ClickException) else 1


def _cause(error: Exception) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, BrokenPipeError):
        return "the pipe was closed before all output was written"
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    else:
        text = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
    return _with_flags(" ".join([text or type(error).__name__, *getattr(error, "__notes__", [])]))


def _with_flags(text: str) -> str:
    """Spells the options that a message from the library advises as they are typed here."""
    text = text.replace("use overwrite or append", "use --overwrite or --append")
    text = re.sub(r" dtypes=\{('[^']*'): (\w+)\}", r" --dtypes \1=\2", text)
    text = text.replace(" header=False", " --no-header")
    text = re.sub(r"(?<=smaller )chunk\w+|(?<=it in )missing", lambda name: flag(name[0]), text)
    text = text.replace("give its encoding", "give --encoding")
    names = "|".join(str(option.name) for option in (*WRITING, *DECODING, *RUNNING))
    return re.sub(
        rf" ({names})=(True)?", lambda found: f" {flag(found[1])}{' ' * (not found[2])}", text
    )


def _show_warning(message: Warning | str, *where: Any, **details: Any) -> None:
    _say(f"warning: {_with_flags(str(message))}")


def _say(text: str, one_line: bool = True) -> None:
    lines = [" ".join(map(str.strip, text.splitlines()))] if one_line else text.splitlines()
    try:
        click.echo("ooc: " + "\n".join(map(printable, lines)), err=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
