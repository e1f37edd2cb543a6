"""Principal components, a regression and k-means, on scikit-learn's handwritten digits.

Every step streams from a store, so the same lines work on more images than memory holds.

    python examples/digits.py [FOLDER]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import ooc

COMPONENTS, TRAINING = 30, 1400


def components(images, folder):
    u, s, _ = np.linalg.svd(images - images.mean(axis=0), full_matrices=False)
    scores, share = (u * s)[:, :COMPONENTS], (s[:COMPONENTS] ** 2).sum() / (s**2).sum()
    scores, share = ooc.evaluate(scores, share, storage=[folder / "scores.zarr", None])
    print(f"{COMPONENTS} components hold {share:.1%} of the variance")
    return scores


def regression(scores, labels, folder):
    features = np.column_stack([scores, ooc.ones(len(scores))])
    wanted = labels[:, None] == np.arange(10)
    weights = np.linalg.lstsq(features[:TRAINING], wanted[:TRAINING])[0]
    weights = weights.save(folder / "weights.zarr")
    right = (features @ weights).argmax(axis=1) == labels
    print(f"least squares names {right[TRAINING:].mean():.1%} of the images that it has not seen")


def k_means(scores, labels, folder):
    centres, earlier = scores[:10].compute(), None
    while not np.array_equal(centres, earlier):
        # The squared distance, halved and without the term that is the same for all centres.
        nearest = ((centres**2).sum(axis=1) / 2 - scores @ centres.T).argmin(axis=1)
        centres, earlier = ooc.groupby(scores, nearest).mean().compute(), centres
    ooc.asarray(centres).save(folder / "centres.zarr")
    counts = np.histogram2d(nearest, labels, bins=np.arange(11))[0]
    print(f"k-means puts {counts.max(axis=1).sum() / len(labels):.1%} with their own kind")
    typical = ooc.top_k(np.linalg.norm(scores - centres[0], axis=1), 5, mode="smallest").indices
    print("the images nearest to the first centre show", labels[typical].compute())


def main(folder):
    images, labels = load_digits(return_X_y=True)
    images = ooc.asarray(images.astype(np.uint8)).save(folder / "images.zarr", chunklen=256)
    labels = ooc.asarray(labels).save(folder / "labels.zarr")
    scores = components(images, folder)
    regression(scores, labels, folder)
    k_means(scores, labels, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary))
