import pytest
from numpy import fft
from oracle import SPILLING, TINY, assert_same, check, tiled, values

import ooc


@pytest.mark.parametrize(
    "shape, axis, dtype",
    [
        ((21,), 0, "f8"),
        ((14, 6), 0, "f4"),
        ((9, 7, 4), 1, "i2"),
        ((8, 5), -1, ">f8"),
        ((6, 0), 0, "f8"),
    ],
)
@pytest.mark.parametrize("n, norm", [(None, None), (4, "ortho"), (31, "forward")])
def test_one_axis(shape, axis, dtype, n, norm):
    x = values(shape, dtype)
    check(lambda a: [f(a, n, axis, norm) for f in (fft.fft, fft.rfft, fft.ihfft)], x)
    check(lambda a: [f(a, n, axis, norm) for f in (fft.ifft, fft.irfft, fft.hfft)], x * (1 + 2j))


@pytest.mark.parametrize("norm", [None, "forward"])
def test_single_precision(norm):
    transforms = fft.fft, fft.ifft, fft.irfft, fft.hfft
    check(lambda a: [f(a, norm=norm) for f in transforms], values((3, 7), "c8"), settings=[{}])


@pytest.mark.parametrize("options", [{}, {"axes": (2, 0)}, {"s": (4, -1), "axes": (0, 1)}])
def test_several_axes(options):
    names = [kind + suffix for kind in ("fft", "ifft", "rfft", "irfft") for suffix in "2n"]
    check(
        lambda a: [getattr(fft, name)(a, **options) for name in names],
        values((7, 6, 5)),
        settings=[TINY],
    )


def test_frequencies_shifts_and_unknown_lengths():
    for n in (1, 6, 7):
        assert_same(ooc.fft.fftfreq(n, 0.3), fft.fftfreq(n, 0.3), rtol=0)
        assert_same(ooc.fft.rfftfreq(n, d=2, dtype="f4"), fft.rfftfreq(n, 2).astype("f4"))
    check(
        lambda a: [
            fft.fftshift(a),
            fft.ifftshift(a, 0),
            fft.rfft(a[a > 0]),
            fft.fft(a[a[:, 0] > 0], axis=0),
        ],
        values((15, 4)),
    )


def test_the_bits_do_not_depend_on_the_route(tmp_path):
    x = values((60, 20, 31), "f4")
    stored = tiled(x, tmp_path / "x.zarr", (20, 5, 8))
    expected = fft.rfft(ooc.asarray(x), axis=0).compute()
    staging = fft.rfft(ooc.asarray(x), axis=0)
    assert ooc.explain(staging, **SPILLING).temp_bytes
    assert_same(staging.compute(**SPILLING), expected, rtol=0)
    plan = ooc.explain(in_panels := fft.rfft(stored, axis=0), chunk_bytes=2000, memory="2MB")
    assert (len(plan.passes), plan.temp_bytes) == (1, 0) and plan.passes[0].panels > 1
    assert_same(in_panels.compute(chunk_bytes=2000), expected, rtol=0)


def test_mistakes():
    a = ooc.ones((4, 3))
    with pytest.raises(ValueError, match="data points"):
        fft.fft(a, 0)
    with pytest.raises(ValueError, match="norm"):
        fft.fft(a, norm="unit")
    with pytest.raises(TypeError):
        fft.rfft(a * 1j)
    for shape in [(10**9,), (10**9, 2)]:
        with pytest.raises(ooc.MemoryBudgetError, match="fft needs 16 GB of one"):
            fft.fft(ooc.ones(shape), axis=0).sum().compute()
