"""The Arrow fields that columns leave with, for Parquet or a stream."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ooc.errors import FormatError
from ooc.storage.tables import types
from ooc.storage.tables.columns import flattened, nested, pa, to_arrow, value_type, writable_dtype
from ooc.storage.tables.source import ArrowColumn


def declared_field(original: ArrowColumn | None) -> Any:
    return original and original.table.fields.get(original.column)


class TypedColumn:
    """Turns a column's values into the Arrow type that they came from, or that attrs name.

    Those of an `original` with a declared type come as it has them, and others by way of NumPy.
    """

    def __init__(
        self, name: str, dtype: np.dtype, row_shape: Sequence[int], attrs: Mapping[str, Any],
        original: ArrowColumn | None,
    ) -> None:  # fmt: skip
        if (stored := writable_dtype(dtype)) is None or 0 in row_shape:
            raise FormatError(f"Arrow cannot hold column {name!r}, of {dtype}{row_shape or ''}")
        self._row_shape, self._attrs = row_shape, attrs
        self._declared = declared = declared_field(original)
        element = to_arrow(np.empty(0, stored)).type
        self._element = types.named_type(attrs, element)
        self._plain = nested(pa.nulls(0, element), row_shape).type
        kind = nested(pa.nulls(0, self._element), row_shape).type
        self._is_sure = self._element == element or pa.types.is_timestamp(element)
        if declared and not (pa.types.is_timestamp(kind) and types.ZONE in attrs):
            ordered = getattr(declared.type, "ordered", False)  # the order is not kept
            kind = value_type(declared.type) if ordered else declared.type
            self._is_sure = not pa.types.is_dictionary(kind) or kind.index_type.bit_width >= 32
        self.field = pa.field(name, kind, not declared or declared.nullable)

    @property
    def may_change(self) -> bool:
        """Whether some value could have no place in its type."""
        return not self._is_sure

    def described(self) -> Any:
        """The field, with the attributes that its type does not express."""
        zoned = getattr(self.field.type, "tz", None)
        implied = set(types.KEYS) - (set() if zoned else {types.ZONE})
        attrs = {key: value for key, value in self._attrs.items() if key not in implied}
        own = {types.COLUMN_ATTRS: json.dumps(attrs)} if attrs else {}
        notes = (self._declared and self._declared.metadata) or {}
        # Other programs look for their notes where they put them.
        theirs = {
            key: value
            for key, value in notes.items()
            if key.startswith(types.RESERVED)
            or (key != types.COLUMN_ATTRS and types.as_attrs({key: value}).items() <= attrs.items())
        }
        return self.field.with_metadata(theirs | own)

    def convert(self, array: Any) -> Any:
        """None if a value has no place in that type, which is then given up."""
        try:
            if self._declared:
                return types.as_type(array, self.field.type)
            values = flattened(array, self._row_shape, self.field.name)
            values = types.with_nulls(values, self._attrs)
            if self.field.type != self._plain:
                values = types.as_type(values, self._element)
            return nested(values, self._row_shape)
        except (ValueError, pa.ArrowException):
            if self.field.type == self._plain:
                raise
            self.field = self.field.with_type(self._plain)
            return None
