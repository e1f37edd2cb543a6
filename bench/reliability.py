"""Kill writers and flip bits, and count what is lost: python bench/reliability.py [--help]."""

import argparse
import collections
import itertools
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np

import ooc

ROWS, CHUNKLEN = 1000, 128  # so that every append also rewrites a part-filled chunk
REGION = np.s_[100 : 100 + ROWS, 5:37]
# The suffix and the options of each kind of write.
KINDS = {
    "save": (".bcolz", {"chunklen": CHUNKLEN}),
    "overwrite": (".bcolz", {"chunklen": CHUNKLEN, "overwrite": True}),
    "append": (".bcolz", {"chunklen": CHUNKLEN, "append": True}),
    "table append": (".bcolz", {"chunklen": CHUNKLEN, "append": True}),
    "tiled append": (".zarr", {"chunks": (CHUNKLEN, 12), "append": True}),
    "region": (".zarr", {"region": REGION}),
    "large region": (".zarr", {"region": REGION}),
    "netCDF append": (".nc", {"chunks": (CHUNKLEN, 12), "append": True, "member": "v"}),
}


def block(number):
    return np.random.default_rng(number).normal(10, 0.2, (ROWS, 32))


def target(kind, folder, number):
    return folder / f"{number if kind == 'save' else 0}{KINDS[kind][0]}"


def prepare(kind, folder):
    """A new folder, with what the writes of this kind change."""
    folder.mkdir()
    path = target(kind, folder, 0)
    if "region" in kind:  # a large store has too many files to be swapped whole
        ooc.zeros((40_000 if "large" in kind else 1200, 48)).save(path, chunks=(CHUNKLEN, 12))
    elif "netCDF" in kind:  # large enough to be patched in place
        ooc.ones(1 << 20).save(path, member="other")


def write(kind, folder, number):
    rows = ooc.asarray(block(number))
    if kind == "table append":
        rows = ooc.Table(dict.fromkeys("xyz", rows))
    rows.save(target(kind, folder, number), **KINDS[kind][1])


def holds(kind, folder, number):
    """Whether the store is exactly what writes 0 to `number` should have made it."""
    numbers = range(number + 1) if "append" in kind else [number]
    expected = np.concatenate([block(n) for n in numbers])
    try:
        stored = ooc.open(target(kind, folder, number), KINDS[kind][1].get("member"))
        values = (stored[REGION] if "region" in kind else stored).compute()
    except (ooc.Error, OSError):
        return False
    columns = [values[name] for name in "xyz"] if kind == "table append" else [values]
    return all(np.array_equal(column, expected) for column in columns)


def kill_writer(kind, folder, delay):
    """Kill a child that writes without pause. Returns how many writes it reported as done."""
    reports, report = os.pipe()
    if (child := os.fork()) == 0:
        try:
            for number in itertools.count():
                write(kind, folder, number)
                os.write(report, b".")
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(report)
    with open(reports, "rb") as pipe:
        first = pipe.read(1)
        time.sleep(delay)
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        return len(first + pipe.read())


def outcome_of_kill(kind, folder, delay):
    done = kill_writer(kind, folder, delay)
    if holds(kind, folder, done):
        outcome, done = "new", done + 1
    elif holds(kind, folder, done - 1) and not (
        kind == "save" and target(kind, folder, done).exists()
    ):
        outcome = "old"
    else:
        return "damaged"
    if kind == "save":  # the next writer to the same path is the one that cleans up
        done -= outcome == "new"
        ooc.asarray(block(done)).save(target(kind, folder, done), overwrite=True)
    else:
        write(kind, folder, done)
    return outcome if holds(kind, folder, done) and not list(folder.glob(".*")) else "damaged"


def kills(root, count, rng):
    damaged = 0
    for kind in KINDS:
        folder, outcomes = root / "kills", collections.Counter()
        prepare(kind, folder)
        write(kind, folder, 0)
        start = time.perf_counter()
        for number in range(1, 6):
            write(kind, folder, number)
        duration = (time.perf_counter() - start) / 5
        for _ in range(count // len(KINDS)):
            shutil.rmtree(folder)
            prepare(kind, folder)
            outcomes[outcome_of_kill(kind, folder, rng.uniform(0, 3 * duration))] += 1
        shutil.rmtree(folder)
        print(f"{kind:13}", *(f"{key} {outcomes[key]:3} " for key in ("old", "new", "damaged")))
        damaged += outcomes["damaged"]
    return damaged


def flips(root, count, rng):
    path, values, outcomes = root / "flips.bcolz", block(0), collections.Counter()
    ooc.asarray(values).save(path, chunklen=CHUNKLEN)
    files = sorted(path.glob("data/*.blp"))
    for _ in range(count):
        file = rng.choice(files)
        original = file.read_bytes()
        flipped, size = bytearray(original), len(original)
        # Headers and trailers are small, and would otherwise hardly be hit.
        region = rng.choice([range(size), range(size), range(32), range(size - 56, size)])
        flipped[rng.choice(region)] ^= 1 << rng.randrange(8)
        file.write_bytes(flipped)
        try:
            right = np.array_equal(ooc.open(path).compute(), values)
            outcomes["harmless" if right else "wrong"] += 1
        except ooc.CorruptError:
            outcomes["caught"] += 1
        file.write_bytes(original)
    print("bit flips    ", *(f"{key} {outcomes[key]} " for key in ("caught", "harmless", "wrong")))
    return outcomes["wrong"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=400)
    parser.add_argument("--flips", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dir", help="a folder on the file system to test")
    args = parser.parse_args()
    rng = random.Random(args.seed)
    with tempfile.TemporaryDirectory(dir=args.dir) as root:
        lost = kills(Path(root), args.kills, rng) + flips(Path(root), args.flips, rng)
    sys.exit(bool(lost))


if __name__ == "__main__":
    main()
