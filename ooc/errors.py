"""The exceptions that ooc raises beside NumPy's own, and help with the text of messages."""

import importlib
import re
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NamedTuple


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


class Option(NamedTuple):
    """An option that a message names, and the value that it advises, if any."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={_literal(self.value)}"


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, type):
        return value.__name__
    return f'"{value}"' if isinstance(value, str) else repr(value)


class Message(str):
    """The text of an error or a warning, which keeps its options apart from its prose.

    As a string it reads as Python: `Message("give ", Option("stack", True))` is "give stack=True".
    An f-string loses the options, so extend one with `Message(message, "more")`.
    """

    parts: tuple[Any, ...]

    def __new__(cls, *parts: Any) -> "Message":
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(p for part in parts for p in getattr(part, "parts", [part]))
        return message

    def spelt(self, spell: Callable[[Option], str]) -> str:
        """The text for another interface, such as the command line."""
        return "".join(spell(p) if isinstance(p, Option) else str(p) for p in self.parts)


def exists_error(name: object) -> FileExistsError:
    return FileExistsError(
        Message(f"{name} exists: use ", Option("overwrite"), " or ", Option("append"))
    )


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


def without_secrets(text: str) -> str:
    """The password and the query of a web address may grant access."""
    return re.sub(r"(https?://)(?:[^/\s]*@)?([^?\s]*)(?:\?[^\s\"']*)?", r"\1\2", text)


def printable(text: str) -> str:
    """Stored text must not steer the terminal, or break a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
