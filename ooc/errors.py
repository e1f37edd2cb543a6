"""The exceptions that ooc raises beside NumPy's own, and help with the text of messages."""

import importlib
from collections.abc import Iterable
from types import ModuleType


class Error(Exception):
    """Base of ooc's own errors."""


class FormatError(Error):
    """The path is not a store, or holds something that ooc does not support."""


class CorruptError(Error):
    """Stored data is damaged. The message names the file."""


class MemoryBudgetError(Error):
    """The job cannot run within `memory`. The message names a budget that would do."""


class KernelError(Error):
    """User code does not compile, or raised. The message names the line."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say in one line what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        message = f"this needs {error.name}: install it, or ooc with its [{extra}] extra"
        raise ModuleNotFoundError(message, name=error.name) from None


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name."""
    import difflib

    close = difflib.get_close_matches(name, list(known), 1)
    return f": did you mean {close[0]!r}?" if close else ""


def printable(text: str) -> str:
    """Stored text must not steer the terminal, or break a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
