"""Whether the work that an interrupted job left belongs to the job that is starting."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from typing import Any

from ooc.graph.kinds import source_in
from ooc.graph.node import Node, postorder
from ooc.jobs.session import Session
from ooc.kernels.snapshot import describe
from ooc.options import Options
from ooc.runtime.checkpoints import Checkpoints
from ooc.storage.protocols import Output
from ooc.version import __version__
from ooc.warning import warn


def identity_of(results: list[dict[Any, Node]], paths: Sequence[Any], options: Options) -> str:
    """Changes with any input, kernel, expression or setting that the staged work depends on."""
    order = {node: at for at, node in enumerate(postorder(n for c in results for n in c.values()))}
    digest = hashlib.sha256()
    for node in order:
        content = source.fingerprint() if (source := source_in(node)) else describe(node.op)
        digest.update(f"{content}{[order[a] for a in node.args]}{node.shape}{node.dtype}".encode())
    roots = [{name: order[node] for name, node in columns.items()} for columns in results]
    layout = options.write._replace(attrs=None, storage_options=None, durable=None, overwrite=False)
    in_memory = [path is None for path in paths]
    digest.update(f"{__version__}{roots}{in_memory}{options.memory}{layout}".encode())
    return digest.hexdigest()


def pick_up(session: Session, outputs: list[Output], identity: str) -> None:
    """Keep what an interrupted run of the same job left in these outputs, and nothing else."""
    markers = [output.work_dir / "job" for output in outputs]
    found = {marker.read_text() if marker.exists() else "" for marker in markers}
    if len(found) > 1 or not found.pop().startswith(identity):
        if any(marker.exists() for marker in markers):
            message = "an input, the expression or a setting has changed: starting over"
            warn(message, RuntimeWarning)
        attempt = identity + os.urandom(8).hex()  # tells these outputs from another attempt's
        for output, marker in zip(outputs, markers):
            output.reset()
            marker.write_text(attempt)
    session.checkpoints = Checkpoints(outputs[0].work_dir)
    session.temp_dir = str(session.checkpoints.folder)
