"""What the members of a Zarr group share: their dimensions, and a summary of their metadata."""

from __future__ import annotations

import fcntl
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from ooc.errors import CorruptError, Error
from ooc.storage import containers, conventions
from ooc.storage.conventions import Group, Member
from ooc.storage.zarr import metadata
from ooc.storage.zarr.location import Location
from ooc.storage.zarr.metadata import ZarrNode


def _member(node: ZarrNode) -> Member:
    shape, names = node.document.get("shape"), node.dimensions or []
    shape = tuple(shape) if isinstance(shape, list) else ()
    return Member(names if all(names) and len(names) == len(shape) else [], shape)


def open_group(
    path: str, member: str | None, *, storage_options: Mapping[str, Any] | None = None
) -> Group | None:
    """None if an array, a table or nothing is there."""
    location = Location.of(path, storage_options).join(*containers.member_path(member))
    group = metadata.load(location)
    if not group or group.is_array or group.is_table:
        return None
    nodes = metadata.children(location, group)
    members = {name: _member(node) for name, node in nodes.items() if node.is_array}
    return Group(members, metadata.user_attrs(group), {}, set())


def enclosing(location: Location, version: int | None) -> Location:
    """The outermost group that a path lies in, or the path itself."""
    outermost = at = location
    while parent := at.parent():
        at = parent
        try:
            node = metadata.load(at)
        except (OSError, Error):  # not ours to read
            break
        of_a_store = ".zarr/" in f"{at.path}/"
        if node and (of_a_store or (not node.is_array and version in (None, node.version))):
            outermost = at
        elif node or (not at.remote and os.path.exists(at.path)):
            break
    return outermost


@contextmanager
def locked(root: Location) -> Iterator[None]:
    """Writers of different members take turns to change what they share, where there are locks."""
    with ExitStack() as stack:
        with suppress(OSError):
            if not root.remote:
                folder = os.open(root.path, os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def settled(location: Location, group: ZarrNode, name: str, node: ZarrNode) -> dict[str, ZarrNode]:
    """The array about to be published, and the siblings whose dimensions change with it."""
    nodes = {}
    if not {"multiscales", "ome"} & set(group.attrs):  # the levels of an image share their names
        for child in set(location.children()) - {name}:
            with suppress(CorruptError):
                if (sibling := metadata.load(location.join(child))) and sibling.is_array:
                    nodes[child] = sibling
    nodes[name] = node
    members = {child: _member(each) for child, each in nodes.items()}
    return {
        child: metadata.with_dimensions(nodes[child], names) if names else nodes[child]
        for child, names in conventions.settle(members, name, exclusive=False).items()
    }


def check_grown(location: Location, grown: Mapping[str, ZarrNode]) -> None:
    """Refuse to let these members make a dimension longer than it is in the group's others."""
    old = {name: metadata.load(location.join(name)) for name in location.children()}
    before = {name: node for name, node in old.items() if node and node.is_array}

    def lengths(nodes: Mapping[str, ZarrNode]) -> dict[str, dict[int, str]]:
        found: dict[str, dict[int, str]] = defaultdict(dict)
        for name, node in nodes.items():
            for dimension, length in zip(*_member(node)):
                found[dimension][length] = name
        return found

    earlier = lengths(before)
    for dimension, found in lengths({**before, **grown}).items():
        if len(found) > max(len(earlier[dimension]), 1):
            listed = ", ".join(f"{length} in {name!r}" for length, name in found.items())
            raise ValueError(
                f"nothing was appended to {location.path}, as {dimension!r} would have the lengths "
                f"{listed}: append to all of its members together"
            )


def summary_key(version: int) -> str:
    return "zarr.json" if version == 3 else ".zmetadata"


def _listed(version: int, entries: dict[str, Any], nodes: Mapping[str, ZarrNode]) -> dict[str, Any]:
    for path, node in nodes.items():
        for name, entry in node.documents().items():
            entries[path if version == 3 else f"{path}/{name}".lstrip("/")] = entry
    # zarr-python loses members of a group that are not next to each other.
    order = sorted(entries, key=lambda name: (name.count("/"), name.split("/")))
    return {name: entries[name] for name in order}


def store_summarised(location: Location, group: ZarrNode, nodes: Mapping[str, ZarrNode]) -> None:
    """Store a new group with a summary of all that it holds, which xarray looks for first."""
    if group.version == 3:
        summary = {"kind": "inline", "must_understand": False, "metadata": _listed(3, {}, nodes)}
        group = group._replace(document=group.document | {"consolidated_metadata": summary})
    else:
        summary = {"zarr_consolidated_format": 1, "metadata": _listed(2, {}, {"": group, **nodes})}
        location.put(".zmetadata", json.dumps(summary, indent=2).encode())
    group.store(location)


def consolidate(
    group: Location, version: int, prefix: str | None, nodes: Mapping[str, ZarrNode]
) -> None:
    """Make a group's summary of its members, if it has one, list `nodes`: under `prefix`, no more.

    xarray trusts the summary, and would decode new chunks by old metadata.
    """
    key = summary_key(version)

    def revised(text: bytes | None) -> bytes | None:
        document = metadata.parse(text, f"{group.path}/{key}")
        if not (summary := metadata.summary_of(document, version, f"{group.path}/{key}")):
            return None
        entries = summary["metadata"].items()
        kept = {k: v for k, v in entries if prefix is None or not f"{k}/".startswith(f"{prefix}/")}
        summary["metadata"] = _listed(version, kept, nodes)
        return json.dumps(document, indent=2).encode()

    group.revise(key, revised)
