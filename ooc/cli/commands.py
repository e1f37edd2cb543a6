"""The commands. Each imports what only it needs, so that the others start quickly."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import click

import ooc
from ooc.cli.job import Invocation, results, split_member
from ooc.cli.parameters import (
    COUNT,
    DATASETS,
    DECODING,
    PATH,
    READING,
    RUNNING,
    WRITING,
    Command,
    integers,
    size,
    statistics,
)
from ooc.display.picture import PROJECTIONS
from ooc.errors import CorruptError, FormatError, KernelError, printable, suggestion
from ooc.storage.formats import refuse_dash

COMPLETION_VARIABLE = "_OOC_COMPLETE"

_text = click.argument("text", metavar="EXPRESSION")
_operands = click.argument("operands", metavar="[NAME=PATH]...", type=PATH, nargs=-1)
_index = click.argument("index", metavar="[SLICE]", required=False)
_paths = click.argument("paths", metavar="PATH...", type=PATH, nargs=-1, required=True)
_outputs = click.option(
    "-o", "--output", "outputs", type=PATH, multiple=True, help="Store the result; one for each."
)
_everything = click.option("--all", "everything", is_flag=True, help="Print every row.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(ooc.__version__, message="ooc %(version)s")
@click.option("--traceback", is_flag=True, help="On an error, show Python's traceback.")
def cli(traceback: bool) -> None:
    """NumPy expressions over arrays larger than memory.

    A PATH is bcolz, .npy, Zarr, HDF5, netCDF, TIFF, Parquet or CSV. PATH::NAME is a member or a
    column, and a quoted pattern such as "tas_*.nc" joins its matches along axis 0.
    """


def _command(name: str, *sections: list[click.Parameter]) -> Callable[[Any], click.Command]:
    options = [option for section in sections for option in section]
    return cli.command(name, cls=Command, params=options)


@_command("eval", WRITING, RUNNING, DECODING)
@_text
@_operands
@_outputs
@_everything
def evaluate(
    text: str, operands: list[str], outputs: list[str], everything: bool, **settings: Any
) -> None:
    """Compute an expression, and store or print it.

    \b
    ooc eval "sqrt(a**2 + b**2)" a=a.bcolz b=b.bcolz -o speed.bcolz
    ooc eval "a.min(), a.max()" a=climate.nc::air_temperature
    """
    job = Invocation(settings, outputs)
    job.deliver(job.build(text, operands), everything)


@_command("explain", WRITING, RUNNING, DECODING)
@_text
@_operands
@_outputs
def explain(text: str, operands: list[str], outputs: list[str], **settings: Any) -> None:
    """Print the plan of an expression, and run nothing."""
    job = Invocation(settings, outputs)
    click.echo(ooc.explain(results(job.build(text, operands)), **job.options(connect=False)))


@_command("run", WRITING, RUNNING, DECODING)
@click.argument("function", metavar="FILE.py:NAME", type=PATH)
@click.argument("operands", metavar="[PATH|NUMBER]...", type=PATH, nargs=-1)
@_outputs
@_everything
def run(
    function: str, operands: list[str], outputs: list[str], everything: bool, **settings: Any
) -> None:
    """Apply a kernel, or a function of Arrays, from a Python file.

    \b
    ooc run my_kernels.py:distance p.bcolz q.bcolz -o d.bcolz
    """
    import runpy
    import traceback

    file, _, name = function.rpartition(":")
    if not (file and name):
        raise click.UsageError(f"give the function as FILE.py:NAME, not as {function!r}")
    job = Invocation(settings, outputs)
    values = [job.operand(operand) for operand in operands]
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))  # as `python FILE.py` does
    try:
        defined = runpy.run_path(file)
        if not callable(defined.get(name)):
            raise click.UsageError(f"{file} has no function {name!r}{suggestion(name, defined)}")
        value = defined[name](*values)
    except Exception as error:
        lines = [
            at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == file
        ]
        if lines and not isinstance(error, KernelError):
            raise KernelError(f"{file}:{lines[-1]}: {type(error).__name__}: {error}") from error
        raise
    job.deliver(value, everything)


@_command("convert", DATASETS, WRITING, RUNNING, DECODING)
@click.argument("source", type=PATH)
@click.argument("target", type=PATH)
def convert(
    source: str, target: str, members: list[str] | None, dim: str | None, **settings: Any
) -> None:
    """Copy a store or a whole dataset to another format or layout.

    \b
    ooc convert flights.csv flights.bcolz
    ooc convert "tas_*.nc::tas" tas.zarr --codec zstd --chunklen 365
    ooc convert "era5_*.nc" era5.zarr --chunks time=-1,lat=32,lon=32
    ooc convert "z*.tif" scan.ome.zarr --stack --scale 2,0.5,0.5 --unit micrometer
    """
    from ooc.api.converting import copy_dataset, copy_store, dataset_at

    job, group = Invocation(settings, [target]), split_member(source)[1]
    target = split_member(target, True)[0]
    files = {path: options for path, _, options in job.stores([source])}
    first, reading = next(iter(files.items()))
    if members or dim or len(dataset_at(first, group, reading) or ()) > 1:
        copy_dataset(files, group, target, members, dim, job.uses("decode"), job.options())
    else:
        copy_store(job.join(job.open_stores(source), strict=True), target, job.options())


@_command("groupby", WRITING, RUNNING, DECODING)
@click.argument("path", type=PATH)
@click.argument("requests", metavar="[NAME=COLUMN:STATISTIC]...", nargs=-1)
@click.option("--by", required=True, metavar="A,B", help="The columns that make the key.")
@_outputs
@_everything
def groupby(
    path: str, requests: list[str], by: str, outputs: list[str], everything: bool, **settings: Any
) -> None:
    """Summarise a table's rows for each key. With no statistic, count them.

    \b
    ooc groupby trades.parquet --by symbol,venue volume=size:sum last=price:last -o out.csv
    ooc groupby trades.parquet --by symbol price:median p90=price:quantile:0.9
    """
    keys = by.split(",")
    wanted = statistics(requests) or {"rows": (keys[0], "size")}
    job = Invocation(settings, outputs)
    if not isinstance(table := job.open(path), ooc.Table):
        raise click.UsageError(f"{path} is an array, and groupby needs a table")
    job.deliver(table.groupby(keys).agg(**wanted), everything)


@_command("show", RUNNING, DECODING)
@click.argument("path", type=PATH)
@_index
@_everything
def show(path: str, index: str | None, everything: bool, **settings: Any) -> None:
    """Print an array or a table, or a slice such as "10:20, 3"."""
    job = Invocation(settings)
    job.deliver(job.open(path, index), everything)


@_command("info", READING)
@_paths
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each store.")
def info(paths: list[str], as_json: bool, **settings: Any) -> None:
    """Describe stores from their metadata and chunk statistics."""
    from ooc.cli import facts

    job = Invocation(settings)
    for at, (path, member, options) in enumerate(job.stores(paths)):
        found = facts.of_store(path, member, options)
        click.echo(facts.as_json(found) if as_json else "\n" * bool(at) + facts.as_text(found))
    job.check_all_used()


@_command("verify", READING)
@_paths
def verify(paths: list[str], **settings: Any) -> None:
    """Read everything, and list all damage."""
    from ooc.cli.facts import members
    from ooc.storage.verify import verify

    job, damaged, unread = Invocation(settings), [], []
    for path, chosen, options in job.stores(paths):
        every: Any = not chosen and members(path, options)
        for member in every or [chosen]:
            name = f"{path}::{member}" if member else path
            try:
                report = verify(path, member, **options)
            except FormatError as error:  # one of an unsupported type does not hide the others
                unread.append(str(error))
                continue
            state = f"{len(report.damage):,} damaged" if report.damage else "no damage"
            counts = f"{report.checked:,} checked, {report.unchecked:,} read without a checksum"
            for line in [*report.damage, f"{name}: {state}; chunks: {counts}"]:
                click.echo(printable(line))
            damaged += [name] * bool(report.damage)
    if damaged:
        raise CorruptError(f"damage in {', '.join(damaged)}")
    if unread:
        raise FormatError("; ".join(unread))
    job.check_all_used()


@_command("plot", RUNNING, DECODING)
@click.argument("path", type=PATH)
@_index
@click.option("-o", "--output", type=PATH, required=True, help="A .png, .svg or .pdf file.")
@click.option(
    "--kind",
    type=click.Choice(["line", "heatmap", "image", "histogram"]),
    help="Default: an image for an image file, a line for one axis, else a heat map.",
)
@click.option("--bins", type=COUNT, metavar="N", help="The most points, cells on a side, or bars.")
@click.option("--range", type=float, nargs=2, metavar="LOW HIGH", help="The values to cover.")
@click.option("--cmap", metavar="NAME", help="One of matplotlib's colour maps.")
@click.option("--project", type=click.Choice(PROJECTIONS), help="Combine all planes of an image.")
@click.option("--channels", type=integers, metavar="A,B,C", help="Those to blend; three are RGB.")
@click.option("--contrast", type=float, nargs=2, metavar="LOW HIGH", help="In percentiles.")
@click.option("--title", help="Default: the path.")
@click.option("--overwrite", "replace", is_flag=True, help="Replace an existing image.")
def plot(path: str, index: str | None, output: str, replace: bool, **settings: Any) -> None:
    """Draw a line, a heat map, an image or a histogram of an array."""
    refuse_dash(output)
    job = Invocation(settings)
    value = job.open(path, index)
    if isinstance(value, ooc.Table):
        if len(value.names) != 1:
            raise click.UsageError(f"name a column, as in {path}::NAME: {', '.join(value.names)}")
        value = value[value.names[0]]
    names = ("kind", "bins", "range", "title", "cmap", "project", "channels", "contrast")
    look = {name: settings[name] for name in names}
    look["title"] = look["title"] or path + (f"[{index.strip(' []')}]" if index else "")
    value.plot(path=output, overwrite=replace, **look, **job.options())


@_command("demo", RUNNING)
@click.option("--size", "nbytes", type=size, default="1GB", metavar="SIZE", help="Default: 1GB.")
def demo(nbytes: int, **settings: Any) -> None:
    """Run jobs on generated data and, with the demo extra, on a climate model's file."""
    from ooc.cli.demo import demonstrate

    demonstrate(nbytes, Invocation(settings).options())


@_command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that makes a shell complete ooc's commands.

    \b
    eval "$(ooc completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(cli, {}, "ooc", COMPLETION_VARIABLE, f"{shell}_source")
