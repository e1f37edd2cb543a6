"""A container as `ncdump -h` shows one: its dimensions, variables, attributes and groups."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from ooc.errors import printable
from ooc.options import format_size

_TYPES = {
    "int8": "byte", "uint8": "ubyte", "int16": "short", "uint16": "ushort", "int32": "int",
    "uint32": "uint", "float32": "float", "float64": "double", "|S1": "char",
}  # fmt: skip


def _value(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(item, list) for item in value):
        return ", ".join(map(_value, value))
    return json.dumps(value, ensure_ascii=False)


def _attributes(owner: str, facts: dict[str, Any]) -> list[str]:
    return [f"        {owner}:{k} = {_value(v)} ;" for k, v in facts.get("attrs", {}).items()]


def _variable(path: str, facts: dict[str, Any]) -> list[str]:
    name = posixpath.basename(path)
    if "unsupported" in facts:
        return [f"    // {name} is unsupported: {facts['unsupported']}"]
    if "columns" in facts:
        held = ", ".join(f"{column['dtype']} {key}" for key, column in facts["columns"].items())
        return [f"    table {name}({facts['shape'][0]}) ; // {held}", *_attributes(name, facts)]
    dtype, shape = facts["dtype"], tuple(facts["shape"])
    kind = "string" if dtype[1] == "U" else _TYPES.get(dtype, dtype)
    axes = [dim or n for dim, n in zip(facts.get("dimensions") or shape, shape)]
    notes = [*[path] * (path != name), f"{dtype} {shape}", format_size(facts["nbytes"])]
    notes += [f"{key} {tuple(facts[key])}" for key in ("chunks", "shards") if facts.get(key)]
    declared = f"{name}({', '.join(map(str, axes))})" if shape else name
    return [f"    {kind} {declared} ; // {', '.join(notes)}", *_attributes(name, facts)]


def _group(facts: dict[str, Any], path: str) -> Iterator[str]:
    group = facts["groups"][path]
    members, inner = (
        [name for name in facts[kind] if name and posixpath.dirname(name) == path]
        for kind in ("members", "groups")
    )
    yield from ["dimensions:"] * bool(group["dimensions"])
    for name, length in group["dimensions"].items():
        grows = name in group["unlimited"]
        yield f"    {name} = " + (
            f"UNLIMITED ; // ({length} currently)" if grows else f"{length} ;"
        )
    yield from ["variables:"] * bool(members)
    for name in members:
        yield from _variable(name, facts["members"][name])
    if group["attrs"]:
        yield from ["", f"// {'group' if path else 'global'} attributes:", *_attributes("", group)]
    for name in inner:
        yield from ["", f"group: {posixpath.basename(name)} {{"]
        yield from (line and f"  {line}" for line in _group(facts, name))
        yield f"  }} // group {name}"


def header(facts: dict[str, Any]) -> str:
    kind = "netcdf" if PurePath(facts["path"]).suffix in (".nc", ".nc4") else facts["format"]
    return "\n".join(map(printable, [f"{kind} {facts['path']} {{", *_group(facts, ""), "}"]))
