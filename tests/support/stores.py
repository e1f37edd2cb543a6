"""Whole arrays in and out of the storage layer, with no engine between."""

import os
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np

from ooc.storage.formats import create_output, open_store
from ooc.storage.protocols import TableSource, WriteOptions

DATA = Path(__file__).parents[1] / "data"


def put(path, values, **options):
    """Store an array, or a dict of columns as a table."""
    columns = values if isinstance(values, dict) else {None: values}
    with closing(create_output(path, WriteOptions(**options))) as output:
        sinks = [output.add(name, rows.shape, rows.dtype) for name, rows in columns.items()]
        for sink, rows in zip(sinks, columns.values()):
            sink.write(0, np.ascontiguousarray(rows))
        return output.publish()


def get(store):
    """The values of a path or an opened store: an array, or a dict of columns."""
    if isinstance(store, str | os.PathLike):
        store = open_store(store)
    if isinstance(store, TableSource):
        return {name: get(column) for name, column in store.columns.items()}
    out = np.empty(store.shape or (1,), store.dtype)
    store.read(0, len(out), out)
    return out.reshape(store.shape)


def box(source, *cuts):
    """`source[cuts]`, for slices of step 1."""
    spans = [range(n)[cut] for n, cut in zip(source.shape, [*cuts, *[slice(None)] * 32])]
    out = np.empty(list(map(len, spans)), source.dtype)
    source.read_box(tuple(span.start for span in spans), out)
    return out


def identical(left, right):
    if isinstance(left, dict) or isinstance(right, dict):
        same_names = type(left) is type(right) and list(left) == list(right)
        return same_names and all(identical(left[name], right[name]) for name in left)
    same_type = (left.dtype, left.shape) == (right.dtype, right.shape)
    if same_type and left.dtype.names:  # padding between fields holds anything
        return all(identical(left[name], right[name]) for name in left.dtype.names)
    return same_type and left.tobytes() == right.tobytes()


def joined(first, second):
    if isinstance(first, dict):
        return {name: joined(first[name], second[name]) for name in first}
    return np.concatenate([first, second], dtype=first.dtype)


def files_in(folder):
    """The contents of each file under a folder, by relative path."""
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def unpack(archive, folder):
    with tarfile.open(DATA / archive) as tar:
        tar.extractall(folder, filter="data")
    return Path(folder)


def run_apart(script, *arguments):
    """The numbers that a test file prints when it is run in a process of its own."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, script, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return list(map(int, done.stdout.split()))
