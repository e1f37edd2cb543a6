import os
import pickle
from contextlib import closing

import numpy as np
import pytest
import zarr
from samples import sample, scatter
from stores import get, identical, put

import ooc
from ooc.errors import Error
from ooc.storage.formats import create_output, open_store
from ooc.storage.protocols import WriteOptions


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {"shards": 8}])
def test_write_and_append(bucket, tmp_path, layout):
    values = sample("f4", (23, 2))
    first = bucket.put(values[:9], scatter, chunklen=4, attrs={"a": 1}, **layout)
    with pytest.raises(FileExistsError):
        bucket.put(values)
    bucket.put(values[9:], scatter, append=True)
    assert identical(get(pickle.loads(pickle.dumps(first))), values[:9])
    assert identical(get(bucket.open()), values) and bucket.open().attrs == {"a": 1}
    assert identical(bucket.download(tmp_path)[:], values)
    assert "hush" not in repr(vars(first)) + first.fingerprint()


def test_reads_what_zarr_python_wrote(bucket, tmp_path):
    values = sample("i4", (9, 4))
    zarr.open_group(tmp_path / "a.zarr").create_array(
        "x", data=values, chunks=(2, 2), shards=(4, 4)
    )
    for file in filter(os.path.isfile, tmp_path.rglob("*")):
        key = str(file.relative_to(tmp_path))
        bucket.client.put_object(Bucket=bucket.name, Key=key, Body=file.read_bytes())
    assert identical(get(bucket.open()), values)
    bucket.put({"n": np.arange(3)}, member="t")
    assert get(bucket.open("t"))["n"].tolist() == [0, 1, 2]
    assert identical(get(bucket.open("x")), values)


def test_overwrite_from_itself(bucket):
    old = bucket.put(np.arange(8), chunklen=2)
    options = WriteOptions(overwrite=True, chunklen=2, storage_options=bucket.options)
    with closing(create_output(bucket.url, options)) as output:
        sink = pickle.loads(pickle.dumps(output.add(None, (8,), old.dtype)))
        sink.check()
        for start in range(0, 8, 2):
            sink.write(start, get(old)[::-1][start : start + 2].copy())
        assert get(output.publish()).tolist() == list(range(8))[::-1]
    with pytest.raises(Error, match="replaced"):  # though the metadata says the same
        get(old)
    bucket.put(np.arange(2), overwrite=True)
    assert bucket.keys() == ["a.zarr/c.0", "a.zarr/zarr.json"]


def test_unpublished_rows_are_unseen_and_removed(bucket):
    with closing(create_output(bucket.url, WriteOptions(storage_options=bucket.options))) as output:
        output.add(None, (4,), np.dtype(int)).write(0, np.arange(4))
        with pytest.raises(FileNotFoundError):
            bucket.open()
    assert not bucket.keys()


def test_the_earlier_of_two_writers_publishes_nothing(bucket):
    with closing(create_output(bucket.url, WriteOptions(storage_options=bucket.options))) as output:
        output.add(None, (4,), np.dtype(int)).write(0, np.arange(4))
        bucket.put(np.arange(2))
        with pytest.raises(Error, match="another writer"):
            output.publish()
    assert get(bucket.open()).tolist() == [0, 1]


def test_refusals(bucket):
    bucket.client.put_object(Bucket=bucket.name, Key="a.zarr/thesis.pdf", Body=b"x")
    with pytest.raises(FileExistsError, match="other data"):
        bucket.put(np.arange(2), overwrite=True)
    with pytest.raises(ValueError, match="resume"):
        bucket.put(np.arange(2), resume=True)
    with pytest.raises(ValueError, match="endpoint_url"):
        open_store(bucket.url, storage_options={**bucket.options, "host": "x"})
    with pytest.raises(OSError):
        put("s3://no-such-bucket/a.zarr", np.arange(2), storage_options=bucket.options)
    assert bucket.keys() == ["a.zarr/thesis.pdf"]


def test_settings_from_the_environment(bucket):
    names = ["ENDPOINT_URL", "REGION", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"]
    for name, value in zip(names, bucket.options.values()):
        os.environ[f"AWS_{name}"] = value  # which `bucket` restores
    put(bucket.url, np.arange(3))
    assert get(bucket.url).tolist() == [0, 1, 2]


def test_through_the_engine(bucket):
    values, remote = sample("f8", (23, 2)), {"storage_options": bucket.options}
    ooc.asarray(values).save(bucket.url, chunklen=5, **remote)
    stored = ooc.open(bucket.url, **remote)[::-1].save(bucket.url, overwrite=True, **remote)
    assert identical(stored.compute(), values[::-1])
