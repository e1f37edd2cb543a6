"""`xarray.open_dataset(path, engine="ooc")`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendEntrypoint
from xarray.core import indexing

import ooc
from ooc.api.array import Array
from ooc.errors import FormatError
from ooc.graph.kinds import source_in
from ooc.interop.xarray.variables import EngineArray, expression
from ooc.meaning.attributes import Meaning
from ooc.storage.conventions import Group
from ooc.storage.formats import find_format

_DECODERS = (
    "mask_and_scale", "decode_times", "decode_timedelta", "concat_characters", "decode_coords",
    "use_cftime",
)  # fmt: skip


class Backend(BackendEntrypoint):
    description = "Open netCDF, Zarr, bcolz and whatever else ooc reads, as lazy ooc arrays"
    open_dataset_parameters = ("filename_or_obj", "drop_variables", "member", "group", *_DECODERS)

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_path = isinstance(filename_or_obj, str | os.PathLike)
        return is_path and os.path.exists(os.path.join(filename_or_obj, "__rootdirs__"))

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: Any = None,
        member: str | None = None,
        group: str | None = None,
        **options: Any,
    ) -> xr.Dataset:
        path = os.fspath(filename_or_obj)
        decoders = {name: options.pop(name) for name in _DECODERS if name in options}
        dropped = [drop_variables] if isinstance(drop_variables, str) else drop_variables or ()
        if group is not None and member is not None:
            raise ValueError("give either a group or a member")
        found = _group(path, group or member, options)
        if group is not None and found is None:
            raise FormatError(f"{path} has no group {group!r}")
        if found and (group is not None or not _is_one_store(path, member, found, options)):
            encoded = _of_group(path, group or member or "", found, dropped, options)
        else:
            encoded = _of_store(ooc.open(path, member, **options), member or Path(path).stem)
            decoders = {"concat_characters": False, "decode_coords": False} | decoders
        dataset = xr.decode_cf(encoded, drop_variables=dropped, **decoders)
        for variable in dataset.data_vars.variables.values():
            if (array := expression(variable._data)) is not None:
                variable.data = array
                variable.__class__ = _Opening
        dataset.set_close(_nothing_to_close)  # `open_mfdataset` calls it
        return dataset


def _nothing_to_close() -> None:
    """ooc holds no file open between reads."""


def _group(path: str, member: str | None, options: dict[str, Any]) -> Group | None:
    if "://" not in path and not os.path.exists(path):  # a pattern, or for `ooc.open` to refuse
        return None
    format = find_format(path, options.get("format"), existing=True)
    remote = {key: options[key] for key in options.keys() & {"storage_options"}}
    return format.load().open_group(path, member, **remote) if format.nests else None


def _is_one_store(path: str, member: str | None, found: Group, options: dict[str, Any]) -> bool:
    """Whether the group has only one array or table, which `ooc.open` then takes it for."""
    try:
        return len(found.members) < 2 and ooc.open(path, member, **options) is not None
    except FormatError:
        return False


def _typed(meaning: Meaning) -> dict[str, Any]:
    """xarray chooses the type of unpacked values by that of the attributes."""
    types, attrs = meaning.types, meaning.attrs.items()
    return {key: np.array(value, types[key])[()] if key in types else value for key, value in attrs}


def _variable(dims: Any, array: Array) -> xr.Variable:
    data, encoding = indexing.LazilyIndexedArray(EngineArray(array)), {}
    if array.ndim and (source := source_in(array._node)) and not source.flat:
        encoding["preferred_chunks"] = dict(zip(dims, source.chunk_shape))
    return xr.Variable(dims, data, _typed(array._meaning), encoding)


def _of_store(value: Any, name: str) -> xr.Dataset:
    def numbered(name: str, array: Array) -> list[str]:
        return [f"{name}_dim{axis}" if axis else "row" for axis in range(array.ndim)]

    if isinstance(value, Array):
        dims = value._meaning.dims
        variables = {name: _variable(dims if dims and all(dims) else numbered(name, value), value)}
    else:
        variables = {n: _variable(numbered(n, value[n]), value[n]) for n in value.names}
    return xr.Dataset(variables, attrs=value.attrs)


def _of_group(
    path: str, at: str, group: Group, dropped: Any, options: dict[str, Any]
) -> xr.Dataset:
    variables: dict[str, xr.Variable] = {}
    phony: dict[tuple[int, int], str] = {}  # as netCDF names axes that the file does not
    for name, (dims, _) in group.members.items():
        if name in dropped:
            continue
        try:
            array = ooc.open(path, f"{at}/{name}", **options)
        except FormatError as error:
            variables[name] = _by_xarray(path, at, name, error, options)
            continue
        if len(dims) != array.ndim:
            keys = [(n, array.shape[:axis].count(n)) for axis, n in enumerate(array.shape)]
            dims = [phony.setdefault(key, f"phony_dim_{len(phony)}") for key in keys]
        variables[name] = _variable(dims, array)
    dataset = xr.Dataset(variables, attrs=_typed(Meaning("", group.attrs, types=group.attr_types)))
    dataset.encoding = {"unlimited_dims": group.unlimited & set(dataset.dims)}
    return dataset


def _by_xarray(path: str, at: str, name: str, refusal: Exception, options: Any) -> xr.Variable:
    """What ooc cannot hold, such as ragged rows."""
    is_zarr = find_format(path, options.get("format"), existing=True).name == "zarr"
    settings = {"engine": "zarr", "consolidated": False} if is_zarr else {}
    try:
        with xr.open_dataset(path, group=at.strip("/") or None, decode_cf=False, **settings) as raw:
            return raw.variables[name]
    except Exception as error:
        raise FormatError(f"{refusal}. Leave it out with drop_variables={name!r}") from error


class _Opening(xr.Variable):
    """Declines the cache that `open_dataset` puts around data, and is then a plain Variable.

    Behind that cache xarray takes an Array for loaded values, and `load` would not evaluate it.
    """

    __slots__ = ()

    def _keep_data(self, cached: Any) -> None:
        self.__class__ = xr.Variable
        if not isinstance(cached, indexing.ExplicitlyIndexed):  # the user's own values
            self.data = cached

    data = property(xr.Variable.data.fget, _keep_data)
