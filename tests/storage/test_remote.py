"""Zarr from web servers and Google Cloud Storage. Every address is one on loopback."""

import collections
import json
import os
import pickle
import subprocess
import sys
import traceback
from unittest import mock

import numpy as np
import pytest
import xarray as xr
import zarr
from s3 import isolated
from samples import sample
from stores import get, identical, put
from web import Server

import ooc
from ooc.storage.formats import list_members, open_store
from ooc.storage.system import usable_cores

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
VALUES = sample("f4", (24, 6))


@pytest.fixture
def server(tmp_path):
    with mock.patch.dict(os.environ, isolated(os.environ), clear=True), Server(tmp_path) as server:
        yield server
        server.shutdown()


def make_group(path, version, consolidated=True):
    data = xr.Dataset({"a": (("t", "x"), VALUES), "b": 7}, {"x": np.arange(6)}, {"title": "ours"})
    data.to_zarr(path, zarr_format=version, consolidated=False)
    data[["x"]].to_zarr(path, group="in", mode="a", zarr_format=version, consolidated=False)
    if consolidated:
        zarr.consolidate_metadata(path)
    return data


@pytest.mark.parametrize("has_tags", [True, False])
@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {}, {"shards": (8, 6)}])
def test_arrays_with_an_absent_chunk(server, layout, has_tags):
    server.has_tags = has_tags
    array = zarr.create_array(
        server.folder / "a b%", shape=(40, 6), dtype="f4", chunks=(4, 3), fill_value=5, **layout
    )
    array[:24] = VALUES
    source = pickle.loads(pickle.dumps(open_store(f"{server.url}/a%20b%25/")))
    assert identical(get(source), array[:])


@pytest.mark.parametrize("separator", [".", "/"])
def test_metadata_that_does_not_name_its_separator(server, separator):
    path, keys = server.folder / "a.zarr", {"name": "v2", "separator": separator}
    zarr.create_array(path, data=VALUES, chunks=(9, 2), zarr_format=2, chunk_key_encoding=keys)
    document = json.loads((path / ".zarray").read_text())
    del document["dimension_separator"]
    (path / ".zarray").write_text(json.dumps(document))
    assert identical(get(f"{server.url}/a.zarr"), VALUES)


@pytest.mark.parametrize("version", [2, 3])
def test_groups_by_their_consolidated_metadata(server, version):
    data, url = make_group(server.folder / "g.zarr", version), f"{server.url}/g.zarr"
    assert list_members(url) == ["a", "b", "in/x", "x"]
    xr.testing.assert_identical(xr.open_dataset(url, engine="ooc").compute(), data)
    assert get(open_store(f"{url}/in")).tolist() == list(range(6))
    with pytest.raises(KeyError, match="one of a, b"):
        open_store(url, "c")


def test_a_group_that_cannot_be_listed(server):
    make_group(server.folder / "g.zarr", 3, consolidated=False)
    put(server.folder / "t.zarr", table := {"a/b": np.arange(3), "c": np.ones(3)})
    assert identical(get(open_store(f"{server.url}/g.zarr", "a")), VALUES)
    assert identical(get(open_store(f"{server.url}/t.zarr")), table)
    with pytest.raises(ooc.FormatError, match=r"no consolidated metadata.*name one"):
        ooc.open(f"{server.url}/g.zarr")
    with pytest.raises(KeyError, match="'c'"):
        ooc.open(f"{server.url}/g.zarr", "c")
    with pytest.raises(FileNotFoundError, match="no Zarr array"):
        ooc.open(f"{server.url}/none.zarr")


@pytest.mark.parametrize("failure", [429, 503, "cut"])
def test_failures_are_retried(server, failure):
    put(server.folder / "a.zarr", VALUES, chunklen=4)
    source, tries = open_store(f"{server.url}/a.zarr"), collections.Counter()
    server.refusal = lambda r: tries.update([r.path]) or (failure if tries[r.path] == 1 else None)
    assert identical(get(source), VALUES)


def test_a_chunk_that_is_refused_is_not_taken_for_absent(server):
    put(server.folder / "a.zarr", VALUES, chunklen=4, zarr_format=2)
    server.missing = 403  # as a bucket answers that may not be listed
    source = open_store(f"{server.url}/a.zarr")
    assert identical(get(source), VALUES)
    (server.folder / "a.zarr/1.0").unlink()
    with pytest.raises(PermissionError, match=r"a\.zarr/1\.0.*403"):
        get(source)


def test_servers_that_fall_short(server):
    put(server.folder / "a.zarr", VALUES, chunklen=4, shards=8)
    source = open_store(url := f"{server.url}/a.zarr")
    server.has_ranges = False
    with pytest.raises(OSError, match="range"):
        get(source)
    server.delay = 0.3
    with pytest.raises(TimeoutError, match="does not answer"):
        ooc.open(url, storage_options={"timeout": 0.01})


def test_damage_and_replacement(server):
    put(path := server.folder / "a.zarr", VALUES, chunklen=4)
    source = open_store(f"{server.url}/a.zarr")
    before = source.fingerprint()
    (path / "c.1.0").write_bytes(b"rubbish")
    assert source.fingerprint() != before
    with pytest.raises(ooc.CorruptError, match=r"c\.1\.0"):
        get(source)
    put(path, VALUES + 1, chunklen=4, overwrite=True)
    with pytest.raises(ooc.Error, match="replaced"):
        get(source)


@pytest.mark.parametrize("chunks", [(4, 6), (24, 1)])
def test_a_job_notices_a_replacement_at_its_last_chunk(server, chunks):
    zarr.create_array(path := server.folder / "a.zarr", data=VALUES, chunks=chunks)
    array, asked = ooc.open(f"{server.url}/a.zarr"), []

    def replace(request):
        asked.append(request.path)
        if len(asked) == 6:
            zarr.create_array(path, data=VALUES + 1, chunks=chunks, overwrite=True)

    server.refusal = replace
    with pytest.raises(ooc.Error, match="replaced"):
        array.save(server.folder / "out.zarr", threads=1, chunk_bytes=96)
    assert os.listdir(server.folder) == ["a.zarr"]


def test_secrets_are_sent_and_never_shown(server):
    put(server.folder / "a.zarr", VALUES, attrs={"scale_factor": 2})
    url = server.url.replace("//", "//me:hush1@") + "/a.zarr?sig=hush2"
    options, seen = {"storage_options": {"headers": {"X-Key": "hush3"}}}, set()
    server.refusal = lambda r: seen.add((r.headers["Authorization"], r.headers["X-Key"]))
    with pytest.warns(UserWarning, match="scale_factor") as said:
        doubled = (array := ooc.open(url, **options)) * 2
    assert identical(doubled.compute(), VALUES * 2) and seen == {("Basic bWU6aHVzaDE=", "hush3")}
    assert all(path.endswith("?sig=hush2") for path in server.requests)
    shown = [repr(array), str(ooc.explain(doubled)), str(said[0].message)]
    server.refusal = lambda request: 401
    for attempt in (
        doubled.compute,
        lambda: ooc.open(url, **options),
        lambda: ooc.open(url, format="hdf5"),
        lambda: ooc.open(url, delimiter=","),
        lambda: array.save(url),
    ):
        with pytest.raises((PermissionError, ValueError, TypeError)) as caught:
            attempt()
        shown += traceback.format_exception(caught.value)
    assert "hush" not in "".join(shown)


@pytest.mark.parametrize("chunks", [(1, 64, 64), (32, 8, 16)])
def test_many_requests_are_in_flight_within_the_budget(server, chunks):
    values = sample("i4", (32, 64, 64))
    zarr.create_array(server.folder / "a.zarr", data=values, chunks=chunks)
    total = ooc.open(f"{server.url}/a.zarr").sum(0)
    server.delay, server.most_waiting, options = (
        0.1,
        0,
        {"threads": max(2, usable_cores()), "chunk_bytes": 16384},
    )
    assert identical(total.compute(**options), values.sum(0)) and server.most_waiting >= 8
    assert ooc.explain(total, memory="12MB", **options).peak_memory <= 12e6


@pytest.mark.parametrize("shards", [None, (6, 6)])
def test_one_read_asks_for_its_chunks_together_and_once(server, shards):
    zarr.create_array(server.folder / "a.zarr", data=VALUES, chunks=(6, 2), shards=shards)
    source = open_store(f"{server.url}/a.zarr")
    server.delay, server.most_waiting, server.requests = 0.1, 0, []
    assert identical(get(source), VALUES) and server.most_waiting >= 6
    assert sum("/c/" in path for path in server.requests) == 12 + 4 * bool(shards)


def test_a_shard_that_is_short_or_changes_during_a_read(server):
    array = zarr.create_array(server.folder / "a.zarr", data=VALUES, chunks=(6, 2), shards=(24, 6))
    source, shard = open_store(f"{server.url}/a.zarr"), server.folder / "a.zarr/c/0/0"
    server.refusal = lambda r: None if "=-" in r.headers.get("Range", "=-") else os.utime(shard)
    with pytest.raises(ooc.Error, match="replaced while it was read"):
        get(source)
    server.refusal, array[:] = lambda request: None, VALUES + 1
    assert identical(get(source), VALUES + 1)
    shard.write_bytes(b"short")
    with pytest.raises(ooc.CorruptError, match="c/0/0"):
        get(source)


def test_only_s3_is_written(server):
    for url in (f"{server.url}/a.zarr", "gs://bucket/a.zarr"):
        options = {"endpoint_url": server.url, "anon": True} if url[0] == "g" else {}
        with pytest.raises(ooc.FormatError, match="writes to local paths and s3"):
            put(url, VALUES, storage_options=options)
    assert not server.requests


def test_google_as_it_speaks_like_s3(bucket):
    bucket.put(VALUES, member="a", chunklen=4)
    options = {key: value for key, value in bucket.options.items() if key != "region"}
    source = open_store(bucket.url.replace("s3:", "gs:"), storage_options=options)
    assert identical(get(source), VALUES)


def test_google_with_its_own_credentials(server):
    """tensorstore takes these settings from the environment, once for a process."""
    (server.folder / "bucket").mkdir()
    make_group(server.folder / "bucket/g.zarr", 2, consolidated=False)
    put(server.folder / "bucket/s.zarr", np.arange(24), chunklen=4, shards=8)
    server.refusal = lambda r: None if r.headers["Authorization"] == "Bearer hush" else 401
    environment = {name: v for name, v in os.environ.items() if not name.startswith("GOOGLE_")} | {
        "TENSORSTORE_GCS_HTTP_URL": server.url,
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "hush",  # which goes before every other credential
        "GCE_METADATA_ROOT": server.url.removeprefix("http://"),
        "CLOUDSDK_CONFIG": str(server.folder),
    }
    script = """
import ooc
from ooc.storage.formats import list_members
print(*list_members("gs://bucket/g.zarr"), ooc.open("gs://bucket/s.zarr").compute().sum())
"""
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.stdout.split() == [b"a", b"b", b"in/x", b"x", b"276"], done.stderr
