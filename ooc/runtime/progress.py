"""A progress bar for each pass, once the job has taken a second."""

from __future__ import annotations

import sys
import time
from typing import Any


class Progress:
    def __init__(self, wanted: bool | None) -> None:
        self._due = time.monotonic() + (0 if wanted else 1)
        self._wanted = wanted
        self._bar: Any = None
        self._title, self._unit, self._done, self._total = "", "", 0, 0

    def begin(self, title: str, unit: str, done: int, total: int) -> None:
        self.close()
        self._title, self._unit, self._done, self._total = title, f" {unit}", done, total

    def advance(self, rows: int) -> None:
        rows = min(rows, self._total - self._done)
        self._done += rows
        if self._bar is not None:
            self._bar.update(rows)
        elif self._wanted is not False and time.monotonic() >= self._due:
            self._wanted = bool(self._wanted or sys.stderr.isatty() or "ipykernel" in sys.modules)
            if self._wanted:
                self._bar = self._show()

    def _show(self) -> Any:
        from tqdm import tqdm

        class Bar(tqdm):
            monitor_interval = 0  # its thread would outlive the job

        return Bar(
            desc=self._title, total=self._total, initial=self._done, unit=self._unit,
            unit_scale=True, leave=False,
        )  # fmt: skip

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
