"""Expressions typed in a shell. Their syntax tree is walked; nothing is ever run as Python."""

from __future__ import annotations

import ast
import operator
import re
import warnings
from collections.abc import Generator, Mapping
from typing import Any

import numpy as np
from click import UsageError

import ooc
from ooc.errors import suggestion

MOST_CHARACTERS, MOST_DEPTH, MOST_BITS = 100_000, 2_000, 1_024

_NOT_LAZY = {
    "Array", "CorruptError", "Error", "FormatError", "KernelError", "Loader", "MemoryBudgetError",
    "apply_along_axis", "augment", "config", "convert", "evaluate", "explain", "fold",
    "from_dlpack", "from_function", "kernel", "map_chunks", "map_overlap", "ndimage", "open",
    "scan", "verify", "writer",
}  # fmt: skip
NAMES: dict[str, Any] = {name: getattr(ooc, name) for name in ooc.__all__ if name not in _NOT_LAZY}
NAMES |= {"array": ooc.asarray, "datetime64": np.datetime64, "timedelta64": np.timedelta64}
NAMES |= {"int": int, "float": float, "complex": complex, "len": len}
_EXTENSIONS = {name: NAMES.pop(name) for name in ("fft", "linalg")}
NAMES |= {f"{at}.{name}": getattr(m, name) for at, m in _EXTENSIONS.items() for name in m.__all__}
del NAMES["linalg.LinAlgError"]
_MODULES = ("np", "numpy", "ooc")
_STATISTICS = {"sum", "mean", "min", "max", "var", "std"}
_PROPERTIES = {"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "T", "mT"}
_MEMBERS: dict[Any, set[str]] = {
    ooc.Array: _PROPERTIES | {"flatten", "copy"} | (NAMES.keys() & vars(ooc.Array).keys()),
    ooc.rolling: _STATISTICS,
    ooc.groupby: {"keys", "codes"} | {name for name in vars(ooc.groupby) if name[0] != "_"},
    np.finfo: {"min", "max", "bits", "eps", "tiny", "smallest_normal"},
    np.iinfo: {"min", "max", "bits"},
}
_OPERATORS: dict[type, tuple[Any, str]] = {  # on Python's numbers, and the ufunc for the rest
    ast.Add: (operator.add, "add"), ast.Sub: (operator.sub, "subtract"),
    ast.Mult: (operator.mul, "multiply"), ast.Div: (operator.truediv, "divide"),
    ast.FloorDiv: (operator.floordiv, "floor_divide"), ast.Mod: (operator.mod, "remainder"),
    ast.Pow: (operator.pow, "power"), ast.MatMult: (operator.matmul, "matmul"),
    ast.BitAnd: (operator.and_, "bitwise_and"), ast.BitOr: (operator.or_, "bitwise_or"),
    ast.BitXor: (operator.xor, "bitwise_xor"), ast.Invert: (operator.invert, "invert"),
    ast.LShift: (operator.lshift, "left_shift"), ast.RShift: (operator.rshift, "right_shift"),
    ast.USub: (operator.neg, "negative"), ast.UAdd: (operator.pos, "positive"),
    ast.Eq: (operator.eq, "equal"), ast.NotEq: (operator.ne, "not_equal"),
    ast.Lt: (operator.lt, "less"), ast.LtE: (operator.le, "less_equal"),
    ast.Gt: (operator.gt, "greater"), ast.GtE: (operator.ge, "greater_equal"),
}  # fmt: skip
_ADVICE: dict[type, str] = {
    ast.And: "write (x) & (y) for 'and'",
    ast.Or: "write (x) | (y) for 'or'",
    ast.Not: "write ~(x) for 'not'",
    ast.IfExp: "write where(condition, x, y) for 'if'",
    ast.In: "write isin(x, values) for 'in'",
    ast.NotIn: "write ~isin(x, values) for 'not in'",
    ast.Compare: "put each comparison in brackets, as in (0 < a) & (a < 1)",
}
_NUMBERS = (bool, int, float, complex)
_Steps = Generator[Any, Any, Any]  # yields a part of the tree to receive its value


def build(text: str, operands: Mapping[str, Any]) -> Any:
    """The lazy value of an expression."""
    return _Builder(text.strip(), operands).build()


def select(value: Any, index: str) -> Any:
    """`value[index]`, for text such as "10:20, 3". A table's columns may be used by name."""
    index = index.strip()
    columns = {name: value[name] for name in value} if isinstance(value, ooc.Table) else {}
    bracketed = re.fullmatch(r"\[[^][]*:[^][]*\]", index)  # with a colon, it cannot be a list
    return build(f"_{index}" if bracketed else f"_[{index}]", columns | {"_": value})


class _Builder:
    def __init__(self, text: str, operands: Mapping[str, Any]) -> None:
        self.text, self.operands = text, operands

    def build(self) -> Any:
        """A stack of generators stands in for recursion, since a long sum is a deep tree."""
        stack, value = [self._value(self._parse())], None
        while stack:
            if len(stack) > MOST_DEPTH:
                raise _too_deep()
            try:
                stack.append(self._value(stack[-1].send(value)))
                value = None
            except StopIteration as finished:
                stack.pop()
                value = finished.value
                if type(value) is int:
                    _check_bits(value.bit_length())
        return value

    def _parse(self) -> ast.expr:
        if not self.text:
            raise UsageError("the expression is empty")
        if len(self.text) > MOST_CHARACTERS:
            raise UsageError(f"an expression may have {MOST_CHARACTERS:,} characters")
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError) as error:
            line, at = getattr(error, "text", None) or self.text, getattr(error, "offset", 0) or 0
            near = line[max(0, at - 20) : at + 20] if at else line[-40:]
            problem = getattr(error, "msg", error)
            raise UsageError(f"{problem} in the expression, near {near.strip()!r}") from None
        except (RecursionError, MemoryError):  # how Python's parser says it
            raise _too_deep() from None

    def _value(self, node: ast.expr | None) -> _Steps:
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self.operands:
                return self.operands[name]
            case _ if global_name := self._global_name(node):
                return self._not_a_function(self._global(global_name), node)
            case ast.Attribute(owner, name):
                return self._not_a_function(_member((yield owner), name), node)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._operate(node, op, (yield operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _OPERATORS
            ):
                return self._operate(node, op, (yield left), (yield right))
            case ast.Call(function, args, keywords) if all(k.arg for k in keywords):
                return (yield from self._call(function, args, keywords))
            case ast.Subscript(owner, key):
                value = yield owner
                if not isinstance(value, ooc.Array | ooc.Table | tuple | list):
                    raise self._refusal(owner, "cannot be indexed")
                return value[_not_a_table((yield key))]
            case ast.Slice(lower, upper, step):
                return slice((yield lower), (yield upper), (yield step))
            case ast.Tuple(items):
                return tuple((yield from _each(items)))
            case ast.List(items):
                return (yield from _each(items))
            case ast.Dict(keys, items) if all(keys):
                return dict(zip((yield from _each(keys)), (yield from _each(items))))
        ops = getattr(node, "ops", [getattr(node, "op", node)])
        advice = _ADVICE.get(type(ops[0] if len(ops) == 1 else node))
        raise self._refusal(node, "is not allowed" + (f": {advice}" if advice else ""))

    def _global_name(self, node: ast.expr) -> str | None:
        match node:
            case ast.Name(name):
                return name
            case ast.Attribute(ast.Name(module), name) if module not in self.operands:
                if module in _EXTENSIONS:
                    return f"{module}.{name}"
                return name if module in _MODULES else None
            case ast.Attribute(ast.Attribute(_, module) as owner, name) if module in _EXTENSIONS:
                return f"{module}.{name}" if self._global_name(owner) == module else None
        return None

    def _global(self, name: str) -> Any:
        if name in NAMES:
            return NAMES[name]
        if name in self.operands:
            raise UsageError(f"{name!r} is an operand, not a function")
        if name in _NOT_LAZY:
            raise UsageError(f"{name!r} cannot be used in an expression")
        close = suggestion(name, [*self.operands, *NAMES])
        raise UsageError(f"unknown name {name!r}{close or f': give it as {name}=PATH'}")

    def _not_a_function(self, value: Any, node: ast.expr) -> Any:
        if callable(value) and not _is_dtype(value):
            raise self._refusal(node, "is a function: call it")
        return value

    def _call(self, node: ast.expr, args: list[ast.expr], keywords: list[ast.keyword]) -> _Steps:
        if name := self._global_name(node):
            function = self._global(name)
        elif isinstance(node, ast.Attribute):
            function = _member((yield node.value), node.attr)
        else:
            function = None
        if not callable(function):
            raise self._refusal(node, "is not a function")
        values = yield from _each(args)
        named = yield from _each([keyword.value for keyword in keywords])
        if function not in (len, ooc.Table):
            values = list(map(_not_a_table, values))
        if _is_dtype(function) and values and isinstance(values[0], ooc.Array):
            function, values = values[0].astype, [function, *values[1:]]  # or it would be loaded
        return function(*values, **{str(k.arg): value for k, value in zip(keywords, named)})

    def _operate(self, node: ast.expr, op: ast.AST, *values: Any) -> Any:
        on_numbers, ufunc = _OPERATORS[type(op)]
        if any(isinstance(value, ooc.Array | ooc.Table | np.generic) for value in values):
            return NAMES[ufunc](*values)
        if not all(type(value) in _NUMBERS for value in values):  # "x" * 10**12 is no arithmetic
            raise self._refusal(node, "needs numbers or arrays")
        if all(isinstance(value, int) for value in values):  # refuse before the work is done
            if isinstance(op, ast.Pow) and values[0]:
                _check_bits((values[0].bit_length() - 1) * values[1])
            elif isinstance(op, ast.LShift) and values[0]:
                _check_bits(values[1])
        try:
            return on_numbers(*values)
        except OverflowError:
            raise self._refusal(node, "is too large for a float") from None

    def _refusal(self, node: ast.expr, problem: str) -> UsageError:
        text = ast.get_source_segment(self.text, node) or ""
        return UsageError(f"{text if len(text) < 60 else text[:56] + '...'!r} {problem}")


def _each(nodes: list[Any]) -> _Steps:
    values = []
    for node in nodes:
        values.append((yield node))
    return values


def _member(owner: Any, name: str) -> Any:
    if isinstance(owner, ooc.Table):
        return owner.shape if name == "shape" and name not in owner else owner[name]
    known: Any = _MEMBERS.get(type(owner)) or getattr(type(owner), "_fields", ())
    if name not in known:
        kind = type(owner).__name__
        raise UsageError(f"{kind} has no {name!r} in an expression{suggestion(name, known)}")
    return getattr(owner, name)


def _not_a_table(value: Any) -> Any:
    if isinstance(value, ooc.Table):
        raise TypeError(f"a table is not an array: take one of its columns, {value.names}")
    return value


def _is_dtype(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, (np.generic, *_NUMBERS))


def _check_bits(bits: int) -> None:
    if bits > MOST_BITS:
        raise UsageError(f"an integer in an expression may have {MOST_BITS:,} bits")


def _too_deep() -> UsageError:
    return UsageError(f"an expression may be {MOST_DEPTH:,} operations deep")
