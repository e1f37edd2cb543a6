import math

import numpy as np
import pytest
from oracle import assert_same, check, values

import ooc

SCALE = 2


@ooc.kernel
def soft_threshold(x, t=1.0):
    return 0.0 if abs(x) < t else x - np.copysign(t, x)


@ooc.kernel("(n),(n)->()")
def distance(p, q):
    return np.sqrt(((p - q) ** 2).sum())


@ooc.kernel("(n)->(n)")
def demean(row, out):
    out[:] = row - row.mean()


def helper(x):
    return x * SCALE


@ooc.kernel
def scaled(x):
    return helper(x) + 1


def test_scalar_kernels_broadcast_and_fuse():
    def reference(a, t):
        return (np.sign(a) * np.maximum(abs(a) - t, 0) * 2).sum(1)

    x, t = values((21, 19)), abs(values(19))
    check(lambda a, t: (soft_threshold(a, t) * 2).sum(1), x, t, reference=reference)
    assert ooc.explain((soft_threshold(ooc.asarray(x) + 1) * 2).sum(1)).passes[0].kernels == [
        "add soft_threshold multiply sum"
    ]
    assert soft_threshold(3, t=0.5).compute() == 2.5


def test_row_kernels():
    p, q = values((21, 3, 5)), values((3, 5), seed=1)
    check(
        lambda p, q: distance(p * 2, q) + 1,
        p,
        q,
        reference=lambda p, q: np.linalg.norm(p * 2 - q, axis=-1) + 1,
    )
    check(
        lambda p: demean(p[:, :, ::-2]),
        p,
        reference=lambda p: p[..., ::-2] - p[..., ::-2].mean(-1, keepdims=True),
    )
    assert distance([3.0, 0], [0, 4.0]).compute() == 5
    assert len(ooc.explain(demean(ooc.asarray(p) + 1) * 2).passes[0].kernels) == 1

    @ooc.kernel("(m,n),()->(2)", dtype="i4")
    def corners(image, shift, out):
        out[0], out[1] = image[0, 0] + shift, image[-1, -1] + shift

    images = values((9, 3, 4), "u1")
    assert_same(corners(images, 300).compute(), images[:, [0, -1], [0, -1]].astype("i4") + 300)


def test_result_dtypes():
    @ooc.kernel
    def positive(z):
        return z.real > 0

    check(positive, values(20, "c8"), reference=lambda z: z.real > 0)
    assert ooc.kernel(lambda x: x * 1j)(np.float16(2)).compute() == 2j
    assert ooc.kernel(dtype="f4")(lambda x: x + 1)([1, 2]).dtype == "f4"
    with pytest.raises(TypeError, match="dtype="):
        demean(np.arange(6).reshape(2, 3))
    with pytest.raises(ValueError, match="signature"):
        distance(np.ones((2, 3)), np.ones(4))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_maths_in_kernels_has_the_bits_of_the_ufuncs(dtype):
    @ooc.kernel
    def waves(x):
        return math.sin(x) + np.exp(x) * np.arctan(x)

    @ooc.kernel("(n)->(n)")
    def logs(row, out):
        for i in range(len(row)):
            out[i] = np.log(row[i])

    x = ooc.asarray(abs(values((5, 77), dtype)))
    assert_same(waves(x).compute(), (np.sin(x) + np.exp(x) * np.arctan(x)).compute(), rtol=0)
    assert_same(logs(x).compute(), np.log(x).compute(), rtol=0)


def test_a_kernel_that_cannot_vectorise_says_nothing(capfd):
    assert ooc.kernel(lambda x: math.erf(x))(np.zeros(40)).sum().compute() == 0
    assert capfd.readouterr() == ("", "")
    with pytest.raises(TypeError, match="Python function"):
        ooc.kernel(math.erf)


def test_a_changed_global_is_noticed_even_in_a_helper(monkeypatch):
    before = scaled(np.ones(2))
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert scaled(np.ones(2)).compute().tolist() == [4, 4]
    assert before.compute().tolist() == [3, 3]


def test_code_that_does_not_compile_names_its_line():
    @ooc.kernel
    def broken(x):
        y = x + 1
        return y.no_such_thing

    with pytest.raises(ooc.KernelError) as caught:
        broken(np.ones(3))
    assert f"test_user_kernels.py, line {broken.py_func.__code__.co_firstlineno + 3}" in str(
        caught.value
    )
    assert "no_such_thing" in str(caught.value) and len(str(caught.value).splitlines()) <= 3


def test_a_kernel_cannot_change_its_input():
    @ooc.kernel("(n)->()")
    def vandal(row):
        row[0] = 0
        return 0

    with pytest.raises(ooc.KernelError, match="readonly"):
        vandal(np.ones((2, 3)))


def test_code_that_raises_names_its_line(tmp_path):
    @ooc.kernel
    def picky(x):
        if x > 500:
            raise ValueError("too large")
        return x

    @ooc.kernel("(n)->()")
    def beyond(row):
        return row[7]

    line = picky.py_func.__code__.co_firstlineno + 3
    with pytest.raises(ooc.KernelError, match=rf"line {line}\) raised ValueError: too large"):
        picky(ooc.arange(300) * 2).save(tmp_path / "out", chunk_bytes=64)
    assert not list(tmp_path.iterdir())
    with pytest.raises(ooc.KernelError, match="IndexError"):
        beyond(np.ones((4, 3))).compute()


@ooc.kernel(dtype=("f4", None, None))
def polar(x, y):
    return math.sqrt(x * x + y * y), x > y, complex(x, y)


def test_a_scalar_kernel_with_several_results():
    def reference(x, y):
        return np.hypot(x, y).astype("f4"), x > y, x + 1j * y

    x, y = values((21, 19)), values(19, seed=1)
    check(polar, x, y, reference=reference)
    radius, above, _ = polar(ooc.asarray(x)[x > 0], 1.0)
    assert_same(radius[above].compute(), np.hypot(x, 1)[x > 1].astype("f4"))
    radius, above, _ = polar(ooc.asarray(x), y)
    (kernel,) = ooc.explain((radius * above).sum()).passes[0].kernels
    assert kernel.count("polar") == 1
    with pytest.raises(ValueError, match="3 results, but 2 dtypes"):
        ooc.kernel(dtype=("f4", "f4"))(polar)(x, y)


def test_a_row_kernel_with_several_results():
    @ooc.kernel("(n)->(),(n),(2),()")
    def summary(row, centred, ends):
        ends[0] += row[0]
        ends[1] += row[4]
        for i in range(len(row)):
            centred[i] = row[i] - row[0]
        return row[0] > 0, len(row)

    def reference(x):
        return x[..., 0] > 0, x - x[..., :1], x[..., ::4], np.full(x.shape[:-1], 5)

    check(summary, values((21, 3, 5)), reference=reference)
    check(summary, values(5), reference=reference)
    with pytest.raises(ooc.KernelError, match="IndexError"):
        summary(values((21, 3, 4)))[0].compute()


def test_random_results_come_from_one_call():
    @ooc.kernel
    def mirrored(x):
        noise = np.random.random()
        return x + noise, x - noise

    up, down = mirrored(ooc.zeros(100))
    assert not (up[::-1] + down[::-1]).any() and (up[1:] + down[:-1]).any()
    assert not (up - up.mean() + down - down.mean()).round(9).any()
