import numpy as np
import pytest

import ooc
from ooc.augment import CenterCrop, Mirror, Normalize, RandomCrop

SIZES = {"T": 5, "H": 9, "W": 11, "C": 3}


def images(layout, dtype="u1", rows=40):
    return np.random.default_rng(0).integers(0, 256, (rows, *map(SIZES.get, layout))).astype(dtype)


def places(rows=40):
    """Each pixel's own position, which shows what the steps did to an image beside it."""
    return np.broadcast_to(np.arange(99).reshape(9, 11), (rows, 9, 11))


def moved(values, layout, positions):
    axis = layout.index("H")
    flat = values.reshape(*values.shape[:axis], 99, *values.shape[axis + 2 :])
    return flat.take(positions, axis)


@pytest.mark.parametrize(
    "layout, dtype",
    [("HW", "f2"), ("HWC", "u1"), ("CHW", "u1"), ("THWC", "f8"), ("TCHW", ">f8"), ("CTHW", "u1")],
)
@pytest.mark.parametrize("mean", [None, "scalar", "channel", "image", "cropped"])
def test_steps_match_numpy(layout, dtype, mean):
    values, rng = images(layout, dtype), np.random.default_rng(1)
    moves = [Mirror(), RandomCrop((7, 8)), Mirror(0.3), RandomCrop((5, 6))]
    shape = {
        "channel": [3 if letter == "C" else 1 for letter in layout],
        "image": values.shape[1:],
        "cropped": [{**SIZES, "H": 5, "W": 6}[letter] for letter in layout],
    }.get(mean, ())
    centre, scale = rng.uniform(1, 100, (2, *shape)).astype("f4")
    given = (centre.ravel(), scale.ravel()) if mean == "channel" else (centre, scale)
    for at in [0, 2, 4] if mean not in (None, "cropped") else [4]:
        steps = moves[:at] + [Normalize(*given)] * bool(mean) + moves[at:]
        data = {"x": ooc.asarray(values, chunklen=6), "at": places()}
        for batch in ooc.Loader(data, 16, transform={"x": steps, "at": moves}):
            for found, row, positions in zip(batch["x"], batch.index, batch["at"]):
                expected = values[row].astype("f4" if mean else dtype.lstrip(">"))
                if mean not in (None, "cropped"):
                    expected = (expected - centre) / scale
                expected = moved(expected, layout, positions)
                expected = (expected - centre) / scale if mean == "cropped" else expected
                np.testing.assert_array_equal(found, expected, strict=True)


def draws(steps, epoch=0, size=500, **options):
    """The top left pixel of each row's result."""
    corners = np.empty(2000, int)
    for batch in ooc.Loader(places(2000), size, transform={"x": steps}, **options).epoch(epoch):
        corners[batch.index] = batch["x"][:, 0, 0]
        assert (np.diff(batch["x"], axis=1) == 11).all()
        assert (abs(np.diff(batch["x"], axis=2)) == 1).all()
    return corners


def test_draws_are_even_and_follow_seed_epoch_and_row():
    steps = [RandomCrop((7, 8)), Mirror()]
    first = draws(steps)
    corners, counts = np.unique_counts(first)
    assert corners.tolist() == [y * 11 + x for y in range(3) for x in (0, 1, 2, 3, 7, 8, 9, 10)]
    assert counts.min() > 50 and counts.max() < 120
    assert (draws(steps, size=77, shuffle=False) == first).all()
    assert (draws(steps, epoch=1) == first).mean() < 0.1
    assert (draws(steps, seed=1) == first).mean() < 0.1
    assert (draws(Mirror(0.2)) == 10).mean() == pytest.approx(0.2, abs=0.04)


def test_one_draw_for_a_batch():
    steps = [RandomCrop(5, per_batch=True), Mirror(per_batch=True)]
    corners = draws(steps, size=100, shuffle=False).reshape(20, 100)
    assert (corners == corners[:, :1]).all()
    assert len(set(corners[:, 0])) > 8


def test_different_step_objects_draw_apart():
    transform = {"a": RandomCrop(3), "b": RandomCrop(3)}
    (batch,) = ooc.Loader({"a": places(), "b": places()}, transform=transform)
    assert (batch["a"] != batch["b"]).mean() > 0.8


def test_center_crop_and_a_given_layout():
    values = images("THW")
    steps = {"x": [CenterCrop((4, 6)), Mirror(1)]}
    with pytest.raises(ValueError, match="layout"):
        ooc.Loader(values, transform=steps)
    (batch,) = ooc.Loader(values, transform=steps, layout={"x": "THW"}, shuffle=False)
    np.testing.assert_array_equal(batch["x"], values[:, :, 2:6, 2:8][..., ::-1])


@pytest.mark.parametrize("shape", [(), (7,), (5, 7)])
def test_normalize_features(shape):
    values = np.random.default_rng(0).random((20, *shape))
    mean = values.mean(axis=tuple(range(max(1, len(shape)))))
    (batch,) = ooc.Loader(values, transform={"x": Normalize(mean, 3, dtype="f8")})
    np.testing.assert_array_equal(batch["x"], (values[batch.index] - mean) / 3, strict=True)


@pytest.mark.parametrize(
    "steps, words",
    [
        (lambda: RandomCrop(10), "cannot crop"),
        (lambda: CenterCrop((0, 2)), "size"),
        (lambda: Mirror(2), "between"),
        (lambda: Normalize([1, 2]), "channels"),
        (lambda: Normalize(0, 0), "std"),
        (lambda: [Normalize(), Normalize()], "more than one"),
    ],
)
def test_bad_steps(steps, words):
    with pytest.raises(ValueError, match=words):
        ooc.Loader(images("HWC"), transform={"x": steps()})
