"""The lazy array. Its operators and methods are the functions of the `ooc` namespace."""

from __future__ import annotations

import builtins
import math
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from ooc.api.dispatch import call_function, call_ufunc
from ooc.api.evaluation import evaluate
from ooc.api.faces import face
from ooc.api.namespace import FUNCTIONS
from ooc.display.html import array_html
from ooc.display.plot import plot
from ooc.functions.assignment import assigned
from ooc.functions.indexing import index
from ooc.functions.manipulation import reinterpreted
from ooc.graph.kinds import source_in
from ooc.graph.node import Node
from ooc.jobs.dask import to_dask
from ooc.jobs.streaming import blocks
from ooc.meaning.agreeing import assignable
from ooc.meaning.attributes import NONE
from ooc.meaning.described import Described
from ooc.options import format_size, resolve
from ooc.warning import warn

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_warned_of = weakref.WeakSet[Node]()


def _operator(ufunc: str, reflected: bool = False) -> Callable[..., Array]:
    def method(self: Array, *other: Any) -> Array:
        if other and getattr(other[0], "__array_ufunc__", True) is None:
            return NotImplemented
        if other and hasattr(other[0], "dims"):  # xarray's objects wrap arrays, not the reverse
            return NotImplemented
        return FUNCTIONS[ufunc](*((*other, self) if reflected else (self, *other)))

    return method


def _operators(ufunc: str) -> tuple[Callable[..., Array], ...]:
    def in_place(self: Array, other: Any) -> Array:
        return self._rebind(FUNCTIONS[ufunc](self, other))

    return _operator(ufunc), _operator(ufunc, reflected=True), in_place


def _method(name: str) -> Callable[..., Array]:
    def method(self: Array, *args: Any, **kwargs: Any) -> Array:
        if kwargs.get("out", ...) is None:
            del kwargs["out"]
        return FUNCTIONS[name](self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"See `ooc.{name}`."
    return method


def _is_float(value: Any) -> bool:
    return (value if isinstance(value, Described) else np.asarray(value)).dtype.kind == "f"


def warn_of_loading(nodes: list[Node]) -> None:
    """NumPy's protocol does not say who asks, and it is often a library that the user called."""
    nbytes = sum(node.nbytes for node in nodes if None not in node.shape)
    if nbytes and nodes[0] not in _warned_of and nbytes > (memory := resolve({}).memory):
        _warned_of.add(nodes[0])
        warn(
            f"{format_size(nbytes)} are being loaded as a NumPy array, more than the "
            f"{format_size(memory)} of `memory`. Call compute() if that is meant; "
            "for lut[a] or np.take(lut, a), write ooc.take(lut, a)"
        )


def _is_sparse_product(asker: FrameType | None) -> bool:
    """Whether SciPy is converting the right operand of `@`, which is all that it tries."""
    caller = asker and asker.f_back
    if caller is None or caller.f_code.co_name != "__matmul__":
        return False
    return caller.f_globals.get("__name__", "").startswith("scipy.sparse")


class Array(Described):
    """A value that is computed when it is asked for. Make one with `ooc.open` or `ooc.asarray`."""

    __slots__ = ("__weakref__",)
    __array_priority__ = 20
    device = "cpu"

    @property
    def size(self) -> Any:
        """None if a length depends on the data. `np.size` then gives a lazy count."""
        return None if None in self.shape else math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return None if None in self.shape else self._node.nbytes

    @property
    def chunk_shape(self) -> tuple[int, ...] | None:
        """The stored grid of an opened Array. An expression has none."""
        return source.chunk_shape if (source := source_in(self._node)) else None

    @property
    def chunklen(self) -> int | None:
        """Rows in each chunk of a stored array."""
        return source.chunklen if (source := source_in(self._node)) else None

    @property
    def chunks(self) -> tuple[tuple[Any], ...]:
        """For xarray, which takes an array with chunks to be lazy. Each axis is one chunk."""
        return tuple((length,) for length in self.shape)

    def compute(self, **options: Any) -> Any:
        """The values as a NumPy array, or a NumPy scalar if it is 0-d."""
        return evaluate(self, **options)

    def save(self, path: Any, **options: Any) -> Array:
        """Stream the values to `path`, and give the stored array."""
        return evaluate(self, storage=[path], **options)

    def to_dask(self, **options: Any) -> Any:
        """A dask array of the same values, whose tasks each evaluate some rows."""
        return to_dask(self._node, options)

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw a line, a heat map, an image or a histogram; see `ooc.display.plot.plot`."""
        return plot(self, *args, **options)

    def __repr__(self) -> str:
        return f"ooc.Array(shape={self.shape}, dtype={self.dtype})"

    def _repr_html_(self) -> str:
        return array_html(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a lazy array has no memory to share: it must be computed")
        if _is_sparse_product(sys._getframe().f_back):
            return np.empty((), object)  # on which SciPy leaves the product to `__rmatmul__`
        warn_of_loading([self._node])
        return np.asarray(self.compute(), dtype or self.dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return np.asarray(self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"ooc does not implement version {api_version} of the Array API")
        return sys.modules["ooc"]

    def to_device(self, device: Any, /, *, stream: Any = None) -> Array:
        return FUNCTIONS["asarray"](self, device=device)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_function(function, args, kwargs)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        if self.shape[0] is None:
            raise TypeError("the length depends on the data: compute or save the array first")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        """Streams the rows, as NumPy values."""
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return (row for (rows,) in blocks([self._node]) for row in rows)

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def item(self) -> Any:
        """Evaluate the only element."""
        if self.size not in (1, None):
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        return self.reshape(()).compute().item()

    def tolist(self) -> Any:
        """Evaluate into nested lists."""
        return self.compute().tolist()

    def __round__(self, ndigits: int | None = None) -> Any:
        return builtins.round(self._scalar()[()], ndigits)

    def __bool__(self) -> bool:
        if self.size not in (1, None):
            raise ValueError(
                f"the truth value of shape {self.shape} is ambiguous: use any() or all()"
            )
        return bool(self.reshape(()).compute())

    def _scalar(self) -> Any:
        if self.ndim:
            raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
        return self.__array__()

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return operator.index(self._scalar())

    def __format__(self, spec: str) -> str:
        return format(self._scalar(), spec) if spec else repr(self)

    def __getitem__(self, key: Any) -> Array:
        if self._meaning is NONE or isinstance(key, str):
            return Array(index(self._node, key))
        node, meaning = index(self._node, key), self._meaning
        return Array(
            node, meaning if node is self._node else meaning.indexed(key, self.shape, node.ndim)
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        """Rebinds this Array to a new lazy value. No store or NumPy array changes."""
        meaning = self._meaning
        if isinstance(value, Array) and value._meaning.origin and meaning.origin:
            value = assignable(self, value)
        elif meaning.packing and self.dtype.kind != "f" and _is_float(value):
            meaning.warn_if_packed("what is assigned is taken as stored integers")
        if isinstance(value, Array) and value.dtype != self.dtype:
            value._meaning.warn_if_packed()
        self._node = assigned(self._node, key, value)
        self._meaning = meaning if meaning is NONE else meaning.of_part(meaning.dims)

    def _rebind(self, result: Array) -> Array:
        lengths = zip(result.shape, self.shape)
        if result.ndim != self.ndim or any(len({*pair} - {None}) > 1 for pair in lengths):
            raise ValueError(
                f"an array of shape {self.shape} cannot take shape {result.shape} in place"
            )
        result = result.astype(self.dtype, casting="same_kind")
        self._node, self._meaning = result._node, result._meaning
        return self

    def copy(self) -> Array:
        return self._meaning_as(self._meaning)

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Array:
        return self.copy()

    def reshape(self, *shape: Any, **options: Any) -> Array:
        return FUNCTIONS["reshape"](self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Array:
        return FUNCTIONS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    def view(self, dtype: Any = None) -> Array:
        """The same bytes as another dtype. It is a new value: assigning to it changes no other."""
        return self.copy() if dtype is None else Array(reinterpreted(self, dtype))

    def compress(self, condition: Any, axis: int | None = None) -> Array:
        return FUNCTIONS["compress"](condition, self, axis)

    T = property(_method("transpose"))
    mT = property(_method("matrix_transpose"))
    real, imag = property(_method("real")), property(_method("imag"))

    astype, clip, round = _method("astype"), _method("clip"), _method("round")
    conj = conjugate = _method("conj")
    sum, prod, min, max = _method("sum"), _method("prod"), _method("min"), _method("max")
    mean, var, std = _method("mean"), _method("var"), _method("std")
    any, all, argmin, argmax = _method("any"), _method("all"), _method("argmin"), _method("argmax")
    cumsum, cumprod, dot = _method("cumsum"), _method("cumprod"), _method("dot")
    take, repeat, nonzero = _method("take"), _method("repeat"), _method("nonzero")
    argsort, searchsorted = _method("argsort"), _method("searchsorted")
    argpartition = _method("argpartition")
    squeeze, swapaxes = _method("squeeze"), _method("swapaxes")
    diagonal, trace = _method("diagonal"), _method("trace")
    ravel = flatten = _method("ravel")

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("power")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("right_shift")
    __divmod__, __rdivmod__ = _operators("divmod")[:2]
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__: Any = _operator("equal")
    __ne__: Any = _operator("not_equal")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")


face.register(Node, Array)
face.register(Described, lambda x: x if type(x) is Array else Array(x._node, x._meaning))
