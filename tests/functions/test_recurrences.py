import pickle

import cloudpickle
import numpy as np
import pytest
from oracle import TINY, assert_same, check, tiled, values

import ooc


def kalman(state, z, noise):
    mean, variance, seen = state[0], state[1] + 0.01, state[2]
    gain = variance / (variance + noise)
    return mean + gain * (z - mean), (1 - gain) * variance, seen + 1


def scanned(step, inputs, state):
    states = [state := step(state, *rows) for rows in zip(*np.broadcast_arrays(*inputs))]
    return [np.array([np.broadcast_to(s, inputs[0].shape[1:]) for s in f]) for f in zip(*states)]


@pytest.mark.parametrize("shape", [(40,), (40, 2, 9)])
def test_a_scan_with_a_tuple_as_state_and_several_inputs(shape):
    init = values(shape[1:], seed=2), 1, 0
    check(
        lambda z, noise: ooc.scan(kalman, (z, noise), init=init),
        values(shape),
        abs(values(shape[-1:], seed=1)),
        reference=lambda *inputs: scanned(kalman, inputs, init),
    )


def test_scans_compose():
    z = ooc.asarray(values(30), chunklen=4)
    mean, variance, _ = ooc.scan(kalman, (z[z > 0], 0.5), init=(0.0, 1.0, 0))
    expected = scanned(kalman, [z[z > 0].compute(), 0.5], (0.0, 1.0, 0))
    assert_same((mean / variance)[::-2].compute(**TINY), (expected[0] / expected[1])[::-2])
    assert len(ooc.explain(*ooc.scan(kalman, (z, 0.5), init=(0.0, 1.0, 0))).passes) == 1
    assert ooc.scan(kalman, (z[:0], 0.5), init=(0.0, 1.0, 0))[2].tolist() == []


def test_for_a_step_of_numbers_tuples_are_still_arrays():
    totals = ooc.scan(lambda total, x: total + x, ((1, 2), (3, 4)), init=(10, 20))
    assert totals.tolist() == [[11, 22], [14, 26]]


def test_states_of_mixed_types_and_mistakes():
    def stop(state, price):
        if price < 0:
            raise ValueError("no such price")
        peak = max(state[1], price)
        return state[0] and price > 0.9 * peak, peak

    held, peak = ooc.scan(stop, np.float32([10, 12, 11, 10, 15]), init=(True, np.float32(0)))
    assert held.tolist() == [True, True, True, False, False] and peak.dtype == "f4"
    line = stop.__code__.co_firstlineno + 2
    with pytest.raises(ooc.KernelError, match=rf"line {line}\) raised ValueError: no such"):
        ooc.scan(stop, np.float32([1, 2, -1]), init=(True, np.float32(0)))[0].compute()
    with pytest.raises(ooc.KernelError, match="a tuple of 3 numbers"):
        ooc.scan(stop, np.float32([1, 2]), init=(True, np.float32(0), 0))
    with pytest.raises(TypeError, match="tuple of arrays"):
        ooc.scan(kalman, [1.0, 2.0], init=(0.0, 1.0, 0))


def digits(state, x):
    """The number that the elements spell, modulo a prime. It tells their order."""
    return (state[0] * 31 + x) % 10007, state[1] * 31 % 10007


def joined(first, second):
    return (first[0] * second[1] + second[0]) % 10007, first[1] * second[1] % 10007


def spelled(x, axis, keepdims=False):
    axes = sorted(np.arange(x.ndim)[np.atleast_1d(axis).tolist() if axis is not None else ...])
    moved = np.moveaxis(x, axes, range(len(axes)))
    rest = moved.shape[len(axes) :]
    state = np.zeros(rest, int), np.ones(rest, int)
    for at in np.ndindex(moved.shape[: len(axes)]):
        state = digits(state, moved[at])
    return [np.expand_dims(field, axes if keepdims else ()) for field in state]


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), (2, 1), None, ()])
@pytest.mark.parametrize("shape", [(37, 3, 5), (0, 1, 2)])
def test_a_fold_takes_elements_in_order(shape, axis):
    keepdims = axis in (1, (0, 2))
    check(
        lambda x: ooc.fold(digits, joined, x, (0, 1), axis, keepdims=keepdims),
        values(shape, "i8"),
        reference=lambda x: spelled(x, axis, keepdims),
    )


def test_a_fold_of_tiles_filters_and_slices(tmp_path):
    x = values((24, 12, 16), "i8")
    stored = tiled(x, tmp_path / "x.zarr", (24, 4, 4))
    for axis in (0, 1, None):
        number, _ = ooc.fold(digits, joined, stored, (0, 1), axis)
        assert_same(number.compute(chunk_bytes=400), spelled(x, axis)[0])
    number = ooc.fold(digits, joined, stored, (0, 1))[0]
    assert ooc.explain(number, chunk_bytes=400).passes[0].panels > 1
    assert_same(number[3, 2::5].compute(), spelled(x, 0)[0][3, 2::5])
    assert ooc.fold(digits, joined, stored[stored > 0], (0, 1))[0] == spelled(x[x > 0], 0)[0]
    copy = pickle.loads(cloudpickle.dumps(number))
    assert_same(copy.compute(**TINY), spelled(x, 0)[0])


def test_a_fold_has_the_same_bits_for_any_threads_and_needs_a_neutral_start():
    def dot(total, x, y):
        return total + x * y

    def add(first, second):
        return first + second

    x = ooc.asarray(values((5000, 3)))
    total = ooc.fold(dot, add, (x, x[:, :1]))
    assert_same(total.compute(), x.compute().T @ x[:, 0].compute())
    assert_same(*(total.compute(threads=n, chunk_bytes=500) for n in (1, 3)), rtol=0)
    assert ooc.fold(max, max, x, -np.inf, None) == x.max()
    with pytest.raises(ValueError, match="state of no elements"):
        ooc.fold(dot, add, (x, x), init=10.0)
    with pytest.raises(ValueError, match="init must be a number"):
        ooc.fold(dot, add, (x, x), init=np.zeros(3))
