"""Train a classifier on scikit-learn's digits, from a store that is sorted by class.

Sorted data is the worst case for a loader that mixes only a window of chunks. This trains the same
softmax regression in stored order, with a window of a quarter, and with a full shuffle.
"""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import ooc


def train(loader, epochs=3, rate=1.0):
    weights, bias = np.zeros((64, 10)), np.zeros(10)
    for epoch in range(epochs):
        for batch in loader.epoch(epoch):
            logits = batch["x"] @ weights + bias
            error = np.exp(logits - logits.max(axis=1, keepdims=True))
            error /= error.sum(axis=1, keepdims=True)
            error[np.arange(len(error)), batch["y"]] -= 1
            weights -= rate * batch["x"].T @ error / len(error)
            bias -= rate * error.mean(axis=0)
    return weights, bias


def accuracy(loader, weights, bias):
    hits = [(batch["x"] @ weights + bias).argmax(axis=1) == batch["y"] for batch in loader]
    return np.concatenate(hits).mean()


def main(folder):
    images, labels = load_digits(return_X_y=True)
    by_class = labels.argsort(kind="stable")
    table = ooc.Table({"x": images[by_class].astype(np.uint8), "y": labels[by_class]})
    table = table.save(folder / "digits.bcolz", chunklen=16)

    held_out = np.arange(len(table)) % 4 == 0
    x = table["x"]
    data = {"x": (x - x[~held_out].mean(axis=0)) / x[~held_out].std(), "y": table["y"]}
    orders = {
        "stored order": {"shuffle": False},
        "window": {"window": len(table) // 4},
        "full shuffle": {"window": len(table)},
    }
    with ooc.Loader(data, 256, rows=held_out, shuffle=False) as validation:
        for name, order in orders.items():
            with ooc.Loader(data, 32, rows=~held_out, last="drop", **order) as training:
                print(f"{name}: {accuracy(validation, *train(training)):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
