"""A hook at each of the steps by which a write changes the file system."""

import os
from contextlib import contextmanager

import pytest

from ooc.storage import system

STEPS = [(os, name) for name in ("mkdir", "open", "pwrite", "ftruncate", "chmod", "rename")]
STEPS += [(os, "unlink"), (os, "rmdir"), (system, "exchange"), (system, "flush")]
STEPS += [(os, "link"), (os, "readv")]


@contextmanager
def before_each_step(hook, exchange=True):
    """Call `hook(name, *arguments)` before each call that changes the file system."""
    busy = False

    def intercept(name, real):
        def step(*args, **kwargs):
            nonlocal busy
            if not busy and (name != "open" or args[1] & os.O_WRONLY):
                busy = True
                try:
                    hook(name, *args)
                finally:
                    busy = False
            if name == "flush" or (name == "exchange" and not exchange):
                return False  # waiting for the device would show nothing here
            return real(*args, **kwargs)

        return step

    with pytest.MonkeyPatch.context() as patch:
        for module, name in STEPS:
            patch.setattr(module, name, intercept(name, getattr(module, name)))
        yield
