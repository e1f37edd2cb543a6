"""LLVM IR for a kernel: every nest in turn over the rows that fit the cache, then the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

from ooc.kernels import casts, memory, ops, sampling
from ooc.kernels.calls import Argument, ArrayValue, Module
from ooc.kernels.layout import POSITION, Nest, Statement, contiguous_strides
from ooc.kernels.reducers import Reducer, reducer
from ooc.kernels.values import INDEX, LANES, Value, Variable, ramp, where

Body = Callable[[list[str], int], None]  # writes code for the operands' addresses and a lane count
States = dict[int, list[Variable]]


def emit(nests: Sequence[Nest]) -> list[str]:
    module = Module()
    function = module.function
    numbers = (memory.word(function, "%numbers", index) for index in count())
    cache_rows, rows = next(numbers), Value(function, "%rows", INDEX, 1)
    with function.loop(rows.like(0), rows, cache_rows) as first:
        for nest in nests:
            these_rows = where(rows - first < cache_rows, rows - first, cache_rows)
            _NestWriter(module, nest, numbers, these_rows).write(first)
    return module.finish()


class _NestWriter:
    def __init__(self, module: Module, nest: Nest, numbers: Iterator[Value], rows: Value) -> None:
        self.module, self.function, self.nest = module, module.function, nest
        self.loops = (*nest.kept, *nest.reduced)
        self.lengths = [next(numbers) * (rows if "r" in name else 1) for name in self.loops]
        self.advances: list[Value] = []
        self.strides: list[list[Value]] = []
        self.cores: list[list[Value]] = []
        for operand in nest.operands:
            self.advances.append(next(numbers))
            self.strides.append([next(numbers) for _ in self.loops])
            self.cores.append([next(numbers) for _ in range(2 * operand.core)])
        self.vector = next((at for at, name in enumerate(self.loops) if "v" in name), None)
        self.reductions: dict[int, Reducer] = {
            at: reducer(line.detail, nest.lines[line.args[0]].dtype)
            for at, line in enumerate(nest.lines)
            if line.kind in ("reduce", "fold")
        }
        # Lines that give different fields of one state leave the work to the first of them.
        firsts: dict[Any, int] = {}
        self.leaders = {
            at: firsts.setdefault((line.detail.partition(".")[0], line.args), at)
            for at, line in enumerate(nest.lines)
            if line.kind == "reduce"
        }

    def write(self, first: Value) -> None:
        pointers = []
        for operand, advance in zip(self.nest.operands, self.advances):
            if operand.array == POSITION:  # an offset from null, so it steps like the others
                base, row = "null", first + Value(self.function, "%first_row", INDEX, 1)
            else:
                base, row = memory.ArrayArgument(self.function, operand.array).data, first
            pointers.append(memory.offset(self.function, base, row * advance))
        body = self._call_row_function if self.vector is None else self._one_result
        self._loops(range(len(self.nest.kept)), pointers, 1, body)

    def _loops(self, depths: range, pointers: list[str], lanes: int, body: Body) -> None:
        if not depths:
            return body(pointers, lanes)
        depth, length = depths[0], self.lengths[depths[0]]
        parts = [(length.like(0), length, 1, lanes)]
        if depth == self.vector:
            whole = length & -LANES
            parts = [(length.like(0), whole, LANES, LANES), (whole, length, 1, 1)]
        for start, stop, step, inner_lanes in parts:
            with self.function.loop(start, stop, step) as index:
                moved = [
                    memory.offset(self.function, pointer, index * self._stride(at, depth))
                    for at, pointer in enumerate(pointers)
                ]
                self._loops(depths[1:], moved, inner_lanes, body)

    def _stride(self, at: int, depth: int) -> Value:
        operand, stride = self.nest.operands[at], self.strides[at][depth]
        if depth != self.vector or operand.access == "strided":
            return stride
        return stride.like(operand.dtype.itemsize * (operand.access == "adjacent"))

    def _lane_stride(self, at: int) -> Value | None:
        assert self.vector is not None
        strided = self.nest.operands[at].access == "strided"
        return self.strides[at][self.vector] if strided else None

    def _load(self, at: int, pointers: list[str], lanes: int) -> Any:
        """A Value, or a list of them for a record."""
        operand, function = self.nest.operands[at], self.function
        if operand.dtype.names:
            assert self.vector is not None
            stride = self._stride(at, self.vector)
            return memory.load_fields(function, pointers[at], operand.dtype, lanes, stride)
        if operand.array == POSITION:
            assert self.vector is not None
            position = Value(
                function, function.let(f"ptrtoint ptr {pointers[at]} to i64"), INDEX, 1
            )
            if lanes == 1:
                return position
            stride = self._stride(at, self.vector).splat(lanes)
            return position.splat(lanes) + ramp(function, lanes) * stride
        if operand.access == "same":
            return memory.load(function, pointers[at], operand.dtype).splat(lanes)
        return memory.load(function, pointers[at], operand.dtype, lanes, self._lane_stride(at))

    def _start(self, lanes: int, pointers: list[str] | None = None) -> States:
        """Empty states; or, given the operands' addresses, those that the folds have reached."""
        states: States = {}
        for at, reduction in self.reductions.items():
            line = self.nest.lines[at]
            if self.leaders.get(at) in states:
                states[at] = states[self.leaders[at]]
                continue
            if pointers and line.kind == "fold":
                fields = [self._load(operand, pointers, lanes) for operand in line.stores]
            else:
                fields = [self.function.constant(s[()], s.dtype, lanes) for s in reduction.start]
            states[at] = [Variable(field) for field in fields]
        return states

    def _one_result(self, pointers: list[str], lanes: int) -> None:
        """All that lies inside the kept loops. States live in registers meanwhile."""
        depths = range(len(self.nest.kept), len(self.loops))
        states = {lanes: self._start(lanes, pointers)}
        if self.vector in depths:
            states[LANES] = self._start(LANES)
        self._loops(depths, pointers, lanes, lambda at, n: self._elements(at, n, states[n]))
        for at, reduction in self.reductions.items():
            state: Sequence[Value] = [field.get() for field in states[lanes][at]]
            if self.vector in depths:
                state = reduction.merge(
                    state, reduction.merge_lanes([f.get() for f in states[LANES][at]])
                )
            line = self.nest.lines[at]
            results = state if line.kind == "fold" else [reduction.finish(state)]
            for value, operand in zip(results, line.stores):
                memory.store(value, pointers[operand], self._lane_stride(operand))

    def _elements(self, pointers: list[str], lanes: int, states: States) -> None:
        values: dict[int, Any] = {}
        for at, line in enumerate(self.nest.lines):
            args = [values[arg] for arg in line.args]
            if line.kind == "load":
                values[at] = self._load(line.detail, pointers, lanes)
            elif self.leaders.get(at, at) != at:
                continue
            elif at in states:
                state = [field.get() for field in states[at]]
                for field, new in zip(
                    states[at], self.reductions[at].update(state, args[0], args[-1])
                ):
                    field.set(new)
            else:
                values[at] = self._compute(line, args)
                fields = values[at] if line.dtype.names else [values[at]]
                for to in line.stores:
                    memory.store_fields(fields, pointers[to], line.dtype, self._lane_stride(to))

    def _compute(self, line: Statement, args: list[Any]) -> Any:
        if line.kind == "op":
            return ops.apply(line.detail[0], *args, output=line.detail[1])
        if line.kind == "cast":
            return casts.cast(args[0], line.dtype)
        if line.kind == "sample":
            return sampling.sample(line.detail, args)
        if line.kind == "scalar":
            snapshot, index = line.detail
            fields = self.module.call_each_lane(snapshot, args, line.dtype, status=index + 1)
            return fields if line.dtype.names else fields[0]
        if line.kind == "field":
            return args[0][line.detail]
        name, dtype, field = line.detail
        if line.kind == "finish":
            return reducer(name, dtype).finish(args)
        return reducer(name, dtype).merge(args[: len(args) // 2], args[len(args) // 2 :])[field]

    def _call_row_function(self, pointers: list[str], lanes: int) -> None:
        (snapshot, index), args = self.nest.lines[0].detail, list[Argument]()
        for operand, pointer, core in zip(self.nest.operands[:-1], pointers, self.cores):
            array = ArrayValue(pointer, operand.dtype, core, operand.access == "adjacent", False)
            args.append(array if core else memory.load(self.function, pointer, operand.dtype))
        results = self._row_results(pointers[-1])
        outs = [result for result in results if result.shape_and_strides]
        for out in outs:
            self.module.clear(out)
        returned = self.module.call(snapshot, [*args, *outs], index + 1)
        for value, result in zip(returned, [r for r in results if not r.shape_and_strides]):
            memory.store(casts.cast(value, result.dtype), result.pointer)

    def _row_results(self, pointer: str) -> list[ArrayValue]:
        """Several are the fields of one record. Those without axes are returned."""
        result, function = self.nest.operands[-1], self.function
        if not result.dtype.fields:
            adjacent = result.access == "adjacent"
            return [ArrayValue(pointer, result.dtype, self.cores[-1], adjacent, True)]
        arrays = []
        for field, at, *_ in result.dtype.fields.values():
            numbers = (*field.shape, *contiguous_strides(field.shape, field.base.itemsize))
            core = [function.constant(number, INDEX) for number in numbers]
            place = memory.offset(function, pointer, at)
            arrays.append(ArrayValue(place, field.base, core, True, True))
        return arrays
