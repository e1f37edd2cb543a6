"""What an interrupted job needs in order to go on: which runs are done, and their merged states."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from ooc.graph.kinds import State


class Checkpoints:
    """A file for each pass. None is flushed, since outputs start over after a reboot."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load(self, number: int) -> tuple[int, list[State]] | None:
        """How many runs of this pass are done, and the states after them."""
        path = self.folder / f"pass-{number}.npz"
        if not path.exists():
            return None
        with np.load(path, allow_pickle=False) as saved:
            (done, *lengths), *arrays = (saved[name] for name in saved.files)
        return int(done), [[arrays.pop(0) for _ in range(length)] for length in lengths]

    def save(self, number: int, done: int, states: list[State]) -> None:
        partial = self.folder / "partial.npz"
        np.savez(
            partial, [done, *map(len, states)], *(array for state in states for array in state)
        )
        os.replace(partial, self.folder / f"pass-{number}.npz")
