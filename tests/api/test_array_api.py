"""Every function of the standard, against its strict reference implementation."""

import inspect

import array_api_strict as strict
import numpy as np
import pytest
from oracle import assert_same, values

import ooc

FUNCTIONS = sorted(
    name
    for name in strict.__all__
    if inspect.isfunction(getattr(strict, name)) and "array_api" not in name and name[0] != "_"
)
EXTENSIONS = [
    (module, name) for module in ("linalg", "fft") for name in getattr(strict, module).__all__
]
X = abs(values((6, 4))).round(1) / 10
CALLS = {
    "arange": lambda xp, x: xp.arange(1, stop=9, step=2, dtype=xp.int8),
    "asarray": lambda xp, x: xp.asarray([[1, 2]], dtype=xp.float32, copy=True),
    "astype": lambda xp, x: xp.astype(x * 99, xp.int16),
    "broadcast_arrays": lambda xp, x: xp.broadcast_arrays(x[:, :1], x[0, :]),
    "broadcast_shapes": lambda xp, x: xp.broadcast_shapes(x.shape, (2, 1, 1)),
    "broadcast_to": lambda xp, x: xp.broadcast_to(x, shape=(2, 6, 4)),
    "can_cast": lambda xp, x: xp.can_cast(x, xp.float32),
    "clip": lambda xp, x: xp.clip(x, min=0.1, max=x[0, :] + 0.1),
    "concat": lambda xp, x: xp.concat([x, x], axis=None),
    "cumulative_prod": lambda xp, x: xp.cumulative_prod(x, axis=1, include_initial=True),
    "cumulative_sum": lambda xp, x: xp.cumulative_sum(x, axis=0),
    "empty": lambda xp, x: xp.empty((0, 2), dtype=xp.bool),
    "empty_like": lambda xp, x: xp.empty_like(x[:0, :]),
    "expand_dims": lambda xp, x: xp.expand_dims(x, axis=(0, -1)),
    "eye": lambda xp, x: xp.eye(3, 4, k=1),
    "finfo": lambda xp, x: xp.finfo(x).eps,
    "from_dlpack": lambda xp, x: xp.from_dlpack(X),
    "full": lambda xp, x: xp.full(3, fill_value=True),
    "full_like": lambda xp, x: xp.full_like(x, fill_value=2.5),
    "iinfo": lambda xp, x: xp.iinfo(xp.int8).min,
    "isdtype": lambda xp, x: xp.isdtype(x.dtype, "real floating"),
    "isin": lambda xp, x: (xp.isin(n := xp.astype(x * 10, xp.int8), 1), xp.isin(1, n)),
    "linspace": lambda xp, x: xp.linspace(0, 1, num=7, endpoint=False),
    "matmul": lambda xp, x: xp.matmul(x, x.mT),
    "meshgrid": lambda xp, x: xp.meshgrid(x[0, :], x[:, 0], indexing="ij"),
    "moveaxis": lambda xp, x: xp.moveaxis(x, 0, 1),
    "ones": lambda xp, x: xp.ones(shape=(2, 1)),
    "permute_dims": lambda xp, x: xp.permute_dims(x, axes=(-1, 0)),
    "repeat": lambda xp, x: xp.repeat(x, xp.asarray([1, 0, 2, 1]), axis=1),
    "reshape": lambda xp, x: xp.reshape(x, shape=(-1, 3), copy=True),
    "result_type": lambda xp, x: xp.result_type(x, xp.complex64) == xp.complex128,
    "roll": lambda xp, x: xp.roll(x, shift=(1, 2), axis=(0, 1)),
    "searchsorted": lambda xp, x: xp.searchsorted(xp.sort(x[:, 0]), x, side="right"),
    "sort": lambda xp, x: xp.sort(x, axis=0, descending=True),
    "squeeze": lambda xp, x: xp.squeeze(x[:1, :], axis=0),
    "stack": lambda xp, x: xp.stack((x, x), axis=-1),
    "std": lambda xp, x: xp.std(x, axis=0, correction=1, keepdims=True),
    "take": lambda xp, x: xp.take(x, xp.asarray([3, -1]), axis=0),
    "take_along_axis": lambda xp, x: xp.take_along_axis(x, xp.argsort(x, descending=True)),
    "tile": lambda xp, x: xp.tile(x, (2, 1, 2)),
    "unique_values": lambda xp, x: xp.sort(xp.unique_values(xp.where(x > 0.3, xp.nan, x))),
    "where": lambda xp, x: xp.where(x > 0.2, x, 1.0),
    "zeros": lambda xp, x: xp.zeros(2, dtype=xp.uint8),
}


def call_plainly(name):
    """With as many arrays as it requires, of the first dtype that the standard allows."""
    parameters = inspect.signature(getattr(strict, name)).parameters.values()
    count = sum(p.default is p.empty and p.kind is p.POSITIONAL_ONLY for p in parameters)
    for dtype in ("float64", "int32", "bool", "complex128"):

        def call(xp, x, dtype=dtype):
            return getattr(xp, name)(
                *[xp.astype(x * 1.5 if "float" in dtype else x * 30, getattr(xp, dtype))] * count
            )

        try:
            call(strict, strict.asarray(X))
        except TypeError:
            continue
        return call
    raise AssertionError(f"{name} needs an entry in CALLS")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    call = CALLS.get(name) or call_plainly(name)
    x = ooc.asarray(X, chunklen=4)
    compare(call(x.__array_namespace__(api_version="2025.12"), x), call(strict, strict.asarray(X)))


@pytest.mark.parametrize("module, name", EXTENSIONS)
def test_extension(module, name):
    parameters = inspect.signature(getattr(getattr(strict, module), name)).parameters.values()
    count = sum(p.default is p.empty for p in parameters)
    options = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    is_complex = module == "fft" and name not in ("rfft", "rfftn", "ihfft")

    def call(xp):
        x = xp.asarray((X[:, :3].T @ X[:, :3]).astype(complex if is_complex else float))
        special = {"matrix_power": [x, 2], "outer": [x[0, :]] * 2}
        arguments = [5] if "freq" in name else special.get(name, [x] * count)
        return getattr(getattr(xp, module), name)(*arguments, **options)

    compare(call(ooc), call(strict))


def compare(actual, expected):
    if not isinstance(expected, list | tuple):
        actual, expected = [actual], [expected]
    assert getattr(actual, "_fields", None) == getattr(expected, "_fields", None)
    for ours, theirs in zip(actual, expected, strict=True):
        is_array = hasattr(theirs, "__dlpack__")
        assert isinstance(ours, ooc.Array) == is_array
        assert_same(ours, np.from_dlpack(theirs) if is_array else theirs)


def test_the_array_object_and_inspection():
    x, info = ooc.asarray(X), ooc.__array_namespace_info__()
    standard = [
        name for name in vars(type(strict.asarray(0))) if name[0] != "_" or name.endswith("__")
    ]
    assert [name for name in standard if not hasattr(x, name)] in ([], ["__buffer__"])
    assert ooc.__array_api_version__ == "2025.12" and info.capabilities()["data-dependent shapes"]
    assert info.default_dtypes()["real floating"] == ooc.float64 and info.devices() == (x.device,)
    assert_same(np.from_dlpack(x.to_device(x.device) * 2), X * 2)
    with pytest.raises(ValueError, match="Array API"):
        x.__array_namespace__(api_version="1999.12")
