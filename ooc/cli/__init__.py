"""The `ooc` command. Here every way of ending becomes one line and an exit status."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from typing import Any

import click

from ooc.cli.commands import COMPLETION_VARIABLE, cli
from ooc.cli.parameters import as_typed
from ooc.cli.pipes import without_copies
from ooc.errors import KernelError, Message, printable
from ooc.storage.staging import abandon_writes

_INTERRUPTED, _PIPE_CLOSED = 128 + signal.SIGINT, 128 + signal.SIGPIPE
_GRACE, _TIDYING = 0.6, 0.25  # seconds after Ctrl-C: for the job to stop, then to remove its files
_said_interrupted = threading.Lock()


def main(arguments: Sequence[str] | None = None) -> int:
    if COMPLETION_VARIABLE in os.environ:
        cli.main(prog_name="ooc")
    if arguments is None:  # the process is ours: spare its exit a walk over every module
        atexit.register(gc.freeze)
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        _enforce_ctrl_c()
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
        if arguments is not None or _said_interrupted.acquire(blocking=False):
            _say("interrupted")
        return _INTERRUPTED
    except Exception as error:
        if context and context.params["traceback"]:
            raise
        if isinstance(error, BrokenPipeError):  # the reader has seen enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the last flush
            return _PIPE_CLOSED
        _say(f"error: {_cause(error)}", one_line=not isinstance(error, KernelError))
        return error.exit_code if isinstance(error, click.ClickException) else 1


def _enforce_ctrl_c() -> None:
    """Python acts on a signal only between its own steps, which a stuck kernel never reaches."""
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))

    def watch() -> None:
        while signal.SIGINT not in os.read(signals, 64):
            pass
        time.sleep(_GRACE)
        if _said_interrupted.acquire(blocking=False):
            os.write(2, b"ooc: interrupted\n")
        tidying = threading.Thread(target=abandon_writes, daemon=True)
        tidying.start()
        tidying.join(_TIDYING)
        os._exit(_INTERRUPTED)

    threading.Thread(target=watch, name="ooc-interrupt", daemon=True).start()


def _cause(error: Exception) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    else:
        text = _text(error) or type(error).__name__
    return " ".join([text, *getattr(error, "__notes__", [])])


def _text(problem: Exception) -> str:
    match problem.args:
        case [Message() as message]:
            return message.spelt(as_typed)
        case [key, *_] if isinstance(problem, KeyError):  # whose text is in quotes
            return str(key)
    return str(problem)


def _show_warning(message: Any, *where: Any, **details: Any) -> None:
    _say(f"warning: {_text(message)}")


def _say(text: str, one_line: bool = True) -> None:
    text = without_copies(text)
    lines = [" ".join(map(str.strip, text.splitlines()))] if one_line else text.splitlines()
    try:
        click.echo("ooc: " + "\n".join(map(printable, lines)), err=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
