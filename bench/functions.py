"""Time each vectorised function against NumPy, in cache, on one thread.

    python bench/functions.py [--avx2] [--nan SHARE]

Each side's time is the least of many interleaved calls, less the least for a call on 16 elements,
which is the fixed cost of calling it.
"""

import argparse
import functools
import math
import os
import statistics
import time

SIZE, FEW = 8192, 16


def calls(name, dtype, nan_share):
    """ooc on many elements and on few, then NumPy on the same, all into one aligned buffer."""
    import numpy as np

    from ooc.kernels.kernel import fuse
    from ooc.kernels.program import ROWS, Instruction

    ufunc, dtype, rng = getattr(np, name), np.dtype(dtype), np.random.default_rng(0)
    memory = np.empty(3 * SIZE + 64, dtype)
    start = -memory.ctypes.data % 64 // dtype.itemsize
    buffers = memory[start : start + 3 * SIZE].reshape(3, SIZE)
    buffers[:] = rng.uniform(0.1, 20, buffers.shape)
    buffers[:, rng.random(SIZE) < nan_share] = np.nan
    program = [Instruction("input", None, (), (ROWS,), dtype)] * ufunc.nin
    program.append(Instruction("op", (name, 0), tuple(range(ufunc.nin)), (ROWS,), dtype))
    kernel, ours, numpys = fuse(tuple(program), (ufunc.nin,)), [], []
    for size in (SIZE, FEW):
        out, *inputs = buffers[: 1 + ufunc.nin, :size]
        ours.append(functools.partial(kernel, inputs, size, empty=lambda *_, out=out: out))
        numpys.append(functools.partial(ufunc, *inputs, out))
    return ours + numpys


def measure(cases, rounds):
    """Nanoseconds per element for ooc and for NumPy, by case."""
    best = {case: [math.inf] * 4 for case in cases}
    for _ in range(rounds):
        for case, functions in cases.items():
            for at, function in enumerate(functions):
                for _ in range(5):
                    start = time.perf_counter_ns()
                    function()
                    best[case][at] = min(best[case][at], time.perf_counter_ns() - start)
    return {case: [(t[i] - t[i + 1]) / (SIZE - FEW) for i in (0, 2)] for case, t in best.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--avx2", action="store_true", help="keep both sides from using AVX-512")
    parser.add_argument("--nan", type=float, default=0, help="the share of inputs that are NaN")
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    if options.avx2:  # NumPy reads this when it is imported
        os.environ["NPY_DISABLE_CPU_FEATURES"] = "X86_V4 AVX512_ICL AVX512_SPR"
    import numpy as np

    from ooc.kernels import native
    from ooc.kernels.vmath import FUNCTIONS

    if options.avx2:
        name, features = native.cpu()
        native.cpu = lambda: (name, features.replace("+avx512", "-avx512"))
    dtypes = "float64", "float32"
    cases = {(f, dtype): calls(f, dtype, options.nan) for f in FUNCTIONS for dtype in dtypes}
    with np.errstate(all="ignore"):
        times = measure(cases, options.rounds)
    print("| function | float64, ns | NumPy | speed-up | float32, ns | NumPy | speed-up |")
    print("|---|" + "--:|" * 6)
    for f in FUNCTIONS:
        pairs = [times[f, dtype] for dtype in dtypes]
        print(f"| `{f}` |", *(f"{a:.2f} | {b:.2f} | {b / a:.2f}x |" for a, b in pairs))
    ratios = [[times[f, dtype][1] / times[f, dtype][0] for f in FUNCTIONS] for dtype in dtypes]
    print("| geometric mean |", *(f"| | {statistics.geometric_mean(r):.2f}x |" for r in ratios))


if __name__ == "__main__":
    main()
