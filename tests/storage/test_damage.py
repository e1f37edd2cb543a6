"""Damaged and hostile stores give a clear error: never wrong values, a hang or a crash."""

import json
import os
import random
import shutil
import struct
import sys

import bcolz
import numpy as np
import pytest
from stores import get, identical, put, run_apart, unpack

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage.bcolz import chunks
from ooc.storage.formats import open_store
from ooc.storage.verify import verify

VALUES = np.arange(500, dtype="i4").reshape(250, 2) % 7


@pytest.fixture
def ours(tmp_path):
    put(tmp_path / "ours.bcolz", VALUES, chunklen=100)
    return tmp_path / "ours.bcolz"


@pytest.fixture
def theirs(tmp_path):
    bcolz.carray(VALUES, chunklen=100, rootdir=str(tmp_path / "theirs.bcolz")).flush()
    return tmp_path / "theirs.bcolz"


def each_flip(path):
    data = path.read_bytes()
    with open(path, "r+b", buffering=0) as file:
        for at, byte in enumerate(data):
            for bit in range(8):
                os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), at)
                yield
            os.pwrite(file.fileno(), bytes([byte]), at)


def test_every_flipped_bit_of_a_chunk_is_caught(ours):
    source = open_store(ours)
    for _ in each_flip(ours / "data/__1.blp"):
        with pytest.raises(CorruptError, match=r"__1\.blp \(rows 100 to 199\)"):
            get(source)
        known, low, high, nans = source.statistics(1, 2)
        assert not known[0] or (low[0], high[0], nans[0]) == (0, 6, 0)


@pytest.mark.parametrize("name", ["sizes", "storage"])
def test_no_flipped_bit_of_the_metadata_changes_the_values(ours, name):
    for _ in each_flip(ours / "meta" / name):
        try:
            values = get(ours)
        except CorruptError:
            continue
        assert identical(values, VALUES)


def test_frame_that_swallows_its_trailer(ours):
    data = bytearray((ours / "data/__0.blp").read_bytes())
    struct.pack_into("<I", data, 28, len(data) - 16)
    (ours / "data/__0.blp").write_bytes(data)
    with pytest.raises(CorruptError, match="checksum"):
        get(ours)


def test_misplaced_chunks(tmp_path, ours):
    put(tmp_path / "twin", VALUES, chunklen=100)
    shutil.copy(ours / "data/__0.blp", ours / "data/__1.blp")
    shutil.copy(tmp_path / "twin/data/__2.blp", ours / "data/__2.blp")
    first, second = verify(ours).damage
    assert "wrong place" in first and "another array" in second
    assert open_store(ours).statistics(0, 3).known.tolist() == [True, False, False]


def test_newer_trailer_is_not_called_damage(ours):
    data = bytearray((ours / "data/__0.blp").read_bytes())
    data[-10] += 1
    data[-4:] = chunks.crc32c(data[-56:-4]).to_bytes(4, "little")
    (ours / "data/__0.blp").write_bytes(data)
    with pytest.raises(FormatError, match="newer"):
        get(ours)


def patch(offset, value):
    def apply(path):
        data = bytearray(path.read_bytes())
        struct.pack_into("<I", data, offset, value)
        path.write_bytes(data)

    return apply


CHUNK_DAMAGE = {
    "missing": os.unlink,
    "empty": lambda path: os.truncate(path, 0),
    "truncated": lambda path: os.truncate(path, 40),
    "huge": lambda path: os.truncate(path, 1 << 36),
    "too few rows": lambda path: shutil.copy(path.with_name("__2.blp"), path),
    "claims gigabytes": patch(20, 2**31 - 20),
    "claims huge blocks": patch(24, 2**31 - 20),
    "claims a huge frame": patch(28, 2**32 - 1),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("kind", CHUNK_DAMAGE)
@pytest.mark.parametrize("writer", ["ours", "theirs"])
def test_damaged_chunk(request, writer, kind):
    path = request.getfixturevalue(writer)
    CHUNK_DAMAGE[kind](path / "data/__1.blp")
    with pytest.raises(CorruptError, match=r"__1\.blp \(rows 100 to 199\)"):
        get(path)
    report = verify(path)
    assert (report.checked + report.unchecked, len(report.damage)) == (2, 1)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        *(("sizes", "shape", s) for s in ([], [-1], [5, 0], [2**70], [1, 2**40], "5", [1.5], None)),
        ("sizes", "shape", [1] * 99),
        *(("storage", "chunklen", n) for n in (0, -4, 2**40, "7", True)),
        *(("storage", "dtype", d) for d in ("O", "[('a', 'O')]", "S0", "(2,)f8", "T", "x", 7)),
        ("storage", "dtype", "[__import__('os').getpid()]"),
        pytest.param("storage", "dtype", "[" * 9999, id="deep"),
    ],
)
def test_absurd_metadata(theirs, name, key, value):
    edit(theirs / "meta" / name, **{key: value})
    with pytest.raises((CorruptError, FormatError), match="meta/"):
        open_store(theirs)


@pytest.mark.parametrize("text", [b"", b"{", b"[]", b"\xff", b"[" * 99999], ids=len)
@pytest.mark.parametrize("name", ["meta/sizes", "meta/storage", "__attrs__"])
def test_broken_json(ours, name, text):
    (ours / name).write_bytes(text)
    with pytest.raises(CorruptError, match=name):
        open_store(ours)
    put(ours, VALUES, overwrite=True, durable=False)  # a damaged store can still be replaced


def test_claim_of_a_petabyte_fails_at_the_first_missing_chunk(theirs):
    edit(theirs / "meta/sizes", shape=[10**14, 2])
    source = open_store(theirs)
    for use in (source.fingerprint, lambda: source.statistics(0, 10**12)):
        with pytest.raises(CorruptError, match=r"__3\.blp"):
            use()
    assert "as are the next" in verify(theirs).damage[-1]


@pytest.mark.parametrize("name", ["../ours.bcolz", "/x", "x/../..", "", ".", "a\0", "\ud800", 3])
def test_column_names_stay_inside_the_table(tmp_path, ours, name):
    put(tmp_path / "t", {"x": VALUES})
    edit(tmp_path / "t/__rootdirs__", names=["x", name])
    with pytest.raises(FormatError, match="outside the table"):
        open_store(tmp_path / "t")


def test_verify_lists_the_damage_of_every_column(tmp_path):
    put(tmp_path / "t", dict.fromkeys("xyz", VALUES), chunklen=100)
    carray = bcolz.open(str(tmp_path / "t/y"), mode="a")
    carray.append(VALUES[:1])
    carray.flush()
    (tmp_path / "t/x/data/__0.blp").unlink()
    (tmp_path / "t/z/meta/sizes").write_text("")
    assert len(verify(tmp_path / "t").damage) == 2
    shutil.rmtree(tmp_path / "t/z")
    edit(tmp_path / "t/__rootdirs__", names=["x", "y"])
    with pytest.raises(CorruptError, match="'y' has 251 rows"):
        open_store(tmp_path / "t")


def test_not_a_store(tmp_path):
    with pytest.raises(FileNotFoundError):
        open_store(tmp_path / "a.bcolz")
    for name in ("a.bcolz", "a.npy", "plain"):
        (tmp_path / name).mkdir()
        with pytest.raises(FormatError, match="is not a"):
            open_store(tmp_path / name)


def mutate(data, rng):
    if data.startswith(b"{") and rng.random() < 0.6:
        document = json.loads(data)
        odd = [None, -1, 0, 1, 3, 2**31, 2**64, 1.5, "", "U9", "V3", [], [7], [2**33], [3, 3], {}]
        return json.dumps(document | {rng.choice([*document, "ooc"]): rng.choice(odd)}).encode()
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(len(data), rng.choice([48, 128, 1 << 20])) or 1)
        data[at : at + rng.choice([1, 1, 1, 1, 4, 1 << 20])] = rng.randbytes(
            rng.choice([1, 1, 1, 4])
        )
    return data


def fuzz(folder, rounds, seed):
    """Returns how many of the mutated stores were found out."""
    rng, found = random.Random(seed), 0
    samples = unpack("bcolz-writers.tar.gz", folder)
    unpack("ooc-format-1.tar.gz", samples / "ooc")
    stores = sorted([*samples.glob("*/*.bcolz"), *samples.glob("blz*/*.npy")])
    for _ in range(rounds):
        store = rng.choice(stores)
        victim = rng.choice(sorted(p for p in [store, *store.rglob("*")] if p.is_file()))
        original = victim.read_bytes()
        victim.write_bytes(mutate(original, rng))
        try:
            found += bool(verify(store).damage)
        except Error:
            found += 1
        victim.write_bytes(original)
    return found


def test_fuzzed_stores(tmp_path):
    found, growth = run_apart(__file__, tmp_path, 2000, 0)
    assert found > 1000 and growth < 100 << 20


if __name__ == "__main__":  # FOLDER ROUNDS SEED, in a process of its own in case it crashes
    from ooc.storage.system import peak_rss

    baseline = peak_rss()
    print(fuzz(sys.argv[1], *map(int, sys.argv[2:])), peak_rss() - baseline)
