"""What stands for nodes outside the engine. A function takes a handle wherever it takes a node."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ooc.graph.node import Node


class Handle:
    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    def _operand(self) -> Node:
        """The node, for a function that computes with its values."""
        return self._node


class Columns:
    """Handles by name, with attributes of their own."""

    def __init__(self, columns: Mapping[str, Any], attrs: Mapping[str, Any]) -> None:
        self._columns, self.attrs = dict(columns), dict(attrs)

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def __getitem__(self, key: Any) -> Any:
        return self._columns[key]


Lazy = (Node, Handle)
