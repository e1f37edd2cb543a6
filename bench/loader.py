"""ooc.Loader beside PyTorch's DataLoader: python bench/loader.py [--help].

images: 64x64x3 uint8, shuffled, cropped to 56 at random, mirrored and normalised to float32. ooc
reads bcolz, and PyTorch a memory-mapped .npy. python: a pure-Python sample function, in processes.
Every setting runs in a process of its own, in interleaved rounds. A rate is the median over the
epochs of all rounds, leaving out each process's first, which checks the batches against NumPy.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ooc
from ooc.storage.system import usable_cores

BATCH, SIDE, CROP = 256, 64, 56
MEAN, STD = np.float32([124, 116, 104]), np.float32([58, 57, 57])
TARGETS = {"images": 4.0, "python": 1.0}


def write_images(folder, count):
    """Smooth pictures with sensor noise, which compress as badly as photographs."""
    rng = np.random.default_rng(0)
    images = np.lib.format.open_memmap(folder / "x.npy", "w+", np.uint8, (count, SIDE, SIDE, 3))
    y, x = np.mgrid[:SIDE, :SIDE, :1][:2].astype(np.float32) / SIDE
    for block in np.array_split(images, max(1, count // 256)):
        a, b, phase = rng.uniform(0, 6, (3, len(block), 1, 1, 3)).astype(np.float32)
        block[:] = 120 + 90 * np.sin(a * x + b * y + phase) + rng.integers(0, 8, block.shape, "u1")
    images.flush()
    ooc.open(folder / "x.npy").save(folder / "x.bcolz", progress=False)
    ooc.arange(count).save(folder / "y.bcolz")


def python_sample(row):
    """Makes and tokenises a line of text, holding the GIL throughout."""
    words = " ".join(f"w{(row * 7919 + at * at) % 5003}" for at in range(256)).split()
    tokens = [sum(map(ord, word)) * 31 % 1009 for word in words]
    return {"x": np.array(tokens, np.int32), "y": row}


class PerSample:
    """The usual Dataset, with its constants tiled so that NumPy runs long loops."""

    def __init__(self, path):
        self.images = np.asarray(np.load(path, mmap_mode="r"))
        self.rng = np.random.default_rng()
        self.mean, self.std = np.tile(MEAN, (CROP, CROP, 1)), np.tile(STD, (CROP, CROP, 1))

    def __len__(self):
        return len(self.images)

    def cropped(self, row, draws):
        top, left = (int(draw * (SIDE - CROP + 1)) for draw in draws[:2])
        image = self.images[row, top : top + CROP, left : left + CROP]
        return image[:, ::-1] if draws[2] < 0.5 else image

    def __getitem__(self, row):
        image = self.cropped(row, self.rng.random(3).tolist()).astype(np.float32)
        image -= self.mean
        image /= self.std
        return {"x": image, "y": row}


class PerBatch(PerSample):
    """Tuned by hand: it fetches a whole batch, and normalises that at once with torch."""

    def __getitems__(self, rows):
        import torch

        crops = np.empty((len(rows), CROP, CROP, 3), np.uint8)
        for crop, row, draws in zip(crops, rows, self.rng.random((len(rows), 3)).tolist()):
            crop[...] = self.cropped(row, draws)
        x = torch.from_numpy(crops).float()
        x.sub_(torch.from_numpy(self.mean)).div_(torch.from_numpy(self.std))
        return {"x": x, "y": torch.tensor(rows)}


class PythonSamples:
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, row):
        return python_sample(row)


def unchanged(batch):
    return batch


def make_loader(workload, engine, workers, folder, count):
    if engine == "ooc" and workload == "python":
        samples = ooc.from_function(python_sample, count)
        return ooc.Loader(samples, BATCH, workers=workers, processes=True)
    if engine == "ooc":
        augment = ooc.augment
        steps = [augment.RandomCrop(CROP), augment.Mirror(), augment.Normalize(MEAN, STD)]
        data = {name: ooc.open(folder / f"{name}.bcolz") for name in "xy"}
        return ooc.Loader(data, BATCH, transform={"x": steps}, workers=workers)
    from torch.utils.data import DataLoader

    kind = PerBatch if engine == "torch-batched" else PerSample
    return DataLoader(
        PythonSamples(count) if workload == "python" else kind(folder / "x.npy"),
        BATCH,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        collate_fn=unchanged if kind is PerBatch else None,
    )


def check(loader, workload, folder, count):
    seen, images = [], np.load(folder / "x.npy", mmap_mode="r")
    for batch in loader:
        seen += batch["y"].tolist()
        row, found = seen[-1], np.asarray(batch["x"][-1])
        if workload == "python":
            assert np.array_equal(found, python_sample(row)["x"])
        else:
            crops = np.lib.stride_tricks.sliding_window_view(
                (images[row] - MEAN) / STD, found.shape
            )
            assert any((crops == x).all((2, 3, 4, 5)).any() for x in (found, found[:, ::-1]))
    assert sorted(seen) == list(range(count)) != seen


def measure(workload, engine, workers, folder, count, epochs):
    loader = make_loader(workload, engine, workers, Path(folder), count)
    check(loader, workload, Path(folder), count)
    rates = []
    for _ in range(epochs):
        start = time.perf_counter()
        rows = sum(len(batch["x"]) for batch in loader)
        rates.append(rows / (time.perf_counter() - start))
    return rates


def compare(workload, folder, count, arguments):
    cores = usable_cores()
    peers = ["torch", "torch-batched"] if workload == "images" else ["torch"]
    rates = {("ooc", cores): []}
    rates |= {(peer, n): [] for peer in peers for n in sorted({0, cores, 2 * cores})}
    for _ in range(arguments.rounds):
        for setting, found in rates.items():
            job = json.dumps([workload, *setting, str(folder), count, arguments.epochs])
            command = [sys.executable, "-W", "ignore::UserWarning", __file__, "--measure", job]
            found += json.loads(subprocess.check_output(command))
    medians = {setting: statistics.median(found) for setting, found in rates.items()}
    print(f"{workload}: {count:,} samples in batches of {BATCH}, {cores} cores")
    for (engine, workers), found in rates.items():
        spread = f"({min(found):,.0f} to {max(found):,.0f})"
        print(
            f"  {engine:14}{workers:2} workers {medians[engine, workers]:9,.0f} a second {spread}"
        )
    for peer in peers:
        best = max(rate for (engine, _), rate in medians.items() if engine == peer)
        print(
            f"  ooc / best {peer}: {medians['ooc', cores] / best:.2f} (target {TARGETS[workload]})"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(TARGETS))
    parser.add_argument("--rows", type=int, default=32768, help="images; python takes a quarter")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3, help="timed in each round")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return print(json.dumps(measure(*json.loads(arguments.measure))))
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder), arguments.rows)
        for workload in [arguments.only] if arguments.only else TARGETS:
            count = arguments.rows if workload == "images" else arguments.rows // 4
            compare(workload, Path(folder), count, arguments)


if __name__ == "__main__":
    main()
