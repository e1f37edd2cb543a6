"""CSV to bcolz, beside pyarrow's reading of the same file into memory.

    python bench/csv_files.py                    20 million trades, in 1.3 GB
    python bench/csv_files.py plain --scale 0.25

"plain" is as Polars writes CSV. "quoted" is as pyarrow does, with quotes around all text. Each
engine has its own process. The figure is the median of the runs after the first, in which they take
turns.
"""

import statistics

import numpy as np
from processes import (
    THREADS,
    Worker,
    cached,
    chosen,
    command_line,
    folders,
    header,
    megabytes,
    remove,
    row,
    weighed,
)
from tables import ROWS, columns, symbols


def write(path, style, rows):
    import polars as pl
    import pyarrow as pa
    import pyarrow.csv

    values = columns("trades", rows)
    table = pa.table(values | {"symbol": pa.array(symbols()).take(values["symbol"])})
    pyarrow.csv.write_csv(table, path) if style == "quoted" else pl.DataFrame(table).write_csv(path)


def by_ooc(source, target):
    import ooc

    with ooc.config(threads=THREADS, progress=False):
        ooc.open(source).save(target)


def by_pyarrow(source, target):
    import pyarrow as pa
    import pyarrow.csv

    pa.set_cpu_count(THREADS)
    pyarrow.csv.read_csv(source)


def check(target, rows):
    import ooc

    table, values = ooc.open(target), columns("trades", rows)
    for name, expected in (values | {"symbol": symbols()[values["symbol"]]}).items():
        assert np.array_equal(table[name].compute(), expected), f"WRONG {name}"


def main():
    parser = command_line(__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each engine")
    arguments = parser.parse_args()
    rows = round(ROWS * arguments.scale)
    header("file", "ooc, s", "pyarrow, s", "ooc / pyarrow", "ooc's memory, MB", "pyarrow's")
    with folders(arguments.dir) as (inputs, outputs), Worker() as ours, Worker() as theirs:
        for style in chosen(["plain", "quoted"], arguments.names):
            name, target = f"trades-{style}-{rows}.csv", f"{outputs}/trades.bcolz"
            source = cached(inputs / name, lambda path, style=style: write(path, style, rows))
            runs = []
            for repeat in range(1 + arguments.repeats):
                pairs = (ours, by_ooc), (theirs, by_pyarrow)
                runs.append([worker.call(weighed, job, source, target) for worker, job in pairs])
                if not repeat:
                    check(target, rows)
                remove(target)
            mine, other = (statistics.median(run.seconds for run in r) for r in zip(*runs[1:]))
            memory = (megabytes(max(run.rise for run in r)) for r in zip(*runs))
            row(style, f"{mine:.2f}", f"{other:.2f}", f"{mine / other:.2f}", *memory)


if __name__ == "__main__":
    main()
