"""A node together with what its values mean. An Array is one, and a Table is Columns of them."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from ooc.functions.handles import Columns, Handle
from ooc.graph.kinds import leaf
from ooc.graph.node import Node, Shape
from ooc.meaning.attributes import NONE, ZONE, Meaning
from ooc.storage.protocols import Source, TableSource
from ooc.warning import warn


class Described(Handle):
    __slots__ = ("_meaning",)

    def __init__(self, node: Node, meaning: Meaning = NONE) -> None:
        self._node, self._meaning = node, meaning

    def _operand(self) -> Node:
        self._meaning.warn_if_packed()
        return self._node

    def _meaning_as(self, meaning: Meaning) -> Self:
        return type(self)(self._node, meaning)

    @property
    def shape(self) -> Shape:
        """A length that depends on the data, as after a filter, is None."""
        return self._node.shape

    @property
    def dtype(self) -> np.dtype:
        return self._node.dtype

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def attrs(self) -> dict[str, Any]:
        """A copy of the stored values' attributes. Computed ones have only an image's placement."""
        return dict(self._meaning.attrs)


def stored(store: Source | TableSource) -> Any:
    if isinstance(store, TableSource):
        return Columns({name: stored(part) for name, part in store.columns.items()}, store.attrs)
    return Described(leaf(store), Meaning.of(store))


def by_column(value: Described | Columns) -> dict[Any, Described]:
    """An array is under None."""
    return {None: value} if isinstance(value, Described) else dict(value._columns)


def meanings(value: Described | Columns) -> dict[str | None, Meaning]:
    return {name: column._meaning for name, column in by_column(value).items()}


def unwarned(value: Any) -> Any:
    """The Array or Table, for a caller who has told the user of its packing already."""
    if isinstance(value, Described):
        return value._meaning_as(value._meaning._replace(packing=()))
    return type(value)({name: unwarned(value[name]) for name in value.names}, value.attrs)


def warn_of_zones(value: Described | Columns, where: str) -> None:
    """For values that go where their times will look local."""
    for column in by_column(value).values():
        origin, zone = column._meaning.origin, column._meaning.attrs.get(ZONE, "UTC")
        if zone != "UTC" and column.dtype.kind == "M":
            warn(f"{origin} has times of {zone}, which {where} gets in UTC, with no zone")
