"""What `to_zarr` and `to_netcdf` settle before xarray creates the file: safety, and layout."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import xarray as xr

import ooc
from ooc.api.array import Array
from ooc.graph.kinds import source_in
from ooc.graph.node import postorder
from ooc.interop.xarray.layouts import asked_of, completed
from ooc.interop.xarray.wrappers import holds_arrays
from ooc.options import resolve
from ooc.storage.temporary import TemporaryFolder

Encoding = dict[str, Any]
Variables = Mapping[Any, xr.Variable]
Named = list[tuple[Any, xr.Variable]]
LayoutRule = Callable[[xr.Variable, Encoding], Encoding]  # gives what to change in the encoding


def to_zarr(original: Any, labelled: Any, /, *args: Any, **options: Any) -> Any:
    if not holds_arrays(labelled):
        return original(labelled, *args, **options)
    options.setdefault("safe_chunks", False)  # no two of ooc's threads write one chunk
    call = inspect.signature(original).bind(labelled := _copy(labelled), *args, **options)
    given = call.arguments
    given["encoding"] = _prepared(labelled, given.get("encoding"), _zarr_layout)
    store = getattr(given.get("store"), "root", given.get("store"))
    if not isinstance(store, str | os.PathLike):
        return original(*call.args, **call.kwargs)
    target = Path(os.fspath(store).removeprefix("file://"), (given.get("group") or "").strip("/"))
    lazy, mode = _lazy(labelled), given.get("mode")
    read = _read_within(target, lazy)
    updates = mode not in (None, "w-") or options.get("append_dim") or options.get("region")
    changes_input = updates and {path.name for path in read} & {name for name, _ in lazy}
    if (read and mode == "w") or (changes_input and not options.get("compute", True)):
        raise _own_input_error(target)
    with _staged(lazy if changes_input else [], options.get("chunkmanager_store_kwargs") or {}):
        return original(*call.args, **call.kwargs)


def to_netcdf(original: Any, labelled: Any, /, *args: Any, **options: Any) -> Any:
    if not holds_arrays(labelled):
        return original(labelled, *args, **options)
    call = inspect.signature(original).bind(labelled := _copy(labelled), *args, **options)
    given = call.arguments
    path = given.get("path_or_file", given.get("filepath"))
    if isinstance(path, str | os.PathLike) and _read_within(Path(path), _lazy(labelled)):
        raise _own_input_error(path)
    is_classic = given.get("engine") == "scipy" or "3_" in (given.get("format") or "")
    rule = (lambda variable, encoding: {}) if is_classic else _netcdf_layout
    given["encoding"] = _prepared(labelled, given.get("encoding"), rule)
    return original(*call.args, **call.kwargs)


def _copy(labelled: Any) -> Any:
    """Its encodings may be changed. A branch of a tree keeps its path."""
    if isinstance(labelled, xr.DataTree):
        root = labelled.root.copy(deep=False)
        return root if labelled.is_root else root[labelled.path]
    return labelled.copy(deep=False)


def _variables(labelled: Any) -> Variables:
    """Under the names that they are saved with."""
    if not isinstance(labelled, xr.DataArray):
        return dict(labelled.variables)
    name = "__xarray_dataarray_variable__" if labelled.name is None else labelled.name
    return {**labelled.coords.variables, name: labelled.variable}


def _lazy(labelled: Any) -> Named:
    groups = labelled.subtree if isinstance(labelled, xr.DataTree) else [labelled]
    return [pair for group in groups for pair in _variables(group).items() if holds_arrays(pair[1])]


def _read_within(target: Path, lazy: Named) -> list[Path]:
    """The files and folders at or under the target that the values come from."""
    sources = filter(None, map(source_in, postorder([v.data._node for _, v in lazy])))
    paths = {Path(source.name.partition("::")[0]).resolve() for source in sources}
    place = target.expanduser().resolve()
    return [path for path in paths if path.is_relative_to(place) and path.exists()]


def _own_input_error(target: Any) -> ValueError:
    """xarray empties the target before it asks for any value."""
    return ValueError(
        f"{target} is still to be read, and writing there would destroy it: "
        "write to another path, or load() the data first"
    )


@contextlib.contextmanager
def _staged(lazy: Named, options: dict[str, Any]) -> Iterator[None]:
    """Nothing may be resized or replaced before all that depends on it has been computed."""
    if not lazy:
        yield
        return
    with TemporaryFolder(resolve(options).temp_dir) as folder:
        arrays = [Array(variable.data._node) for _, variable in lazy]
        paths = [f"{folder}/{at}.npy" for at in range(len(lazy))]
        for (_, variable), array in zip(lazy, ooc.evaluate(arrays, storage=paths, **options)):
            variable.data = array
        yield


def _prepared(labelled: Any, given: Any, rule: LayoutRule) -> dict[Any, Any]:
    """The new `encoding` argument. Variables that it does not name have their own changed."""
    given = dict(given or {})
    if isinstance(labelled, xr.DataTree):
        for node in labelled.subtree:
            if own := _laid_out(node.variables, given.get(node.path) or {}, rule):
                given[node.path] = own
        return given
    return _laid_out(_variables(labelled), given, rule)


def _laid_out(variables: Variables, given: Any, rule: LayoutRule) -> dict[Any, Encoding]:
    encodings = {name: dict(own) for name, own in given.items()}
    bounds = {v.attrs.get("bounds", v.encoding.get("bounds")) for v in variables.values()}
    for name, variable in variables.items():
        if not (holds_arrays(variable) and variable.ndim and variable.size):
            continue
        encoding = encodings.get(name, variable.encoding)
        encoding.update(rule(variable, encoding))
        # xarray cannot choose the units or the type of lazy times to suit the other.
        is_open = ("units" in encoding or name in bounds) != ("dtype" in encoding)
        if variable.dtype.kind in "mM" and is_open and variable.nbytes <= resolve({}).chunk_bytes:
            variable.load()
    return encodings


def _is_chosen(variable: xr.Variable, encoding: Encoding, key: str) -> bool:
    """Whether the user set these chunks. Those of the variable's file yield to `chunk`."""
    stored = encoding.get("preferred_chunks")
    chunks = encoding.get(key)
    if not isinstance(chunks, tuple | list):
        return chunks is not None
    return len(chunks) == variable.ndim and not (stored and tuple(stored.values()) == tuple(chunks))


def _zarr_layout(variable: xr.Variable, encoding: Encoding) -> Encoding:
    if _is_chosen(variable, encoding, "chunks"):
        return {}
    asked, stored = asked_of(variable.data), encoding.get("preferred_chunks")
    if stored and "chunks" in encoding:  # it comes from Zarr, perhaps with shards
        if not any(asked) and tuple(stored) == variable.dims:
            return {}
        return {"chunks": completed(variable, asked), "shards": None}
    if encoding.get("shards") and not any(asked):  # which must hold whole chunks
        return {"chunks": encoding["shards"]}
    return {"chunks": completed(variable, asked)}


def _netcdf_layout(variable: xr.Variable, encoding: Encoding) -> Encoding:
    asked = asked_of(variable.data)
    wants_contiguous = encoding.get("contiguous") and "original_shape" not in encoding
    if not any(asked) or _is_chosen(variable, encoding, "chunksizes") or wants_contiguous:
        return {}
    if variable.dtype.kind in "SU":  # it may gain an axis of characters, which chunks would lack
        return {}
    layout = {"chunksizes": completed(variable, asked), "contiguous": False}
    return layout | ({"original_shape": variable.shape} if "original_shape" in encoding else {})
