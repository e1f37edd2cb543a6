"""Passes in order, with the values that they hand on."""

from __future__ import annotations

import dataclasses

from ooc.runtime.passes import Pass
from ooc.runtime.readers import Retained, Slot
from ooc.storage.scratch import Scratch

Held = Slot | Scratch | Retained


@dataclasses.dataclass
class PlannedPass:
    """A pass, with what must be set up before it and may be dropped after it."""

    work: Pass
    is_chore: bool
    makes: list[Held]
    drops: list[Held]
    held_bytes: int  # of intermediate values in memory meanwhile
    staged_bytes: int  # and in temporary space
    compressible_bytes: int = 0  # of those, what is compressed if the disk is short

    @property
    def temp_bytes(self) -> int:
        return self.staged_bytes + self.work.threads * self.work.temp_bytes

    @property
    def peak_memory(self) -> int:
        return self.held_bytes + self.work.memory(self.work.threads)
