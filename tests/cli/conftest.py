from typing import NamedTuple

import numpy as np
import pytest

import ooc
from ooc.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def a(tmp_path, monkeypatch):
    """Works in a new folder that holds a.bcolz and t.csv, and gives the former's values."""
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).normal(size=(300, 9))
    ooc.asarray(values).save("a.bcolz", chunklen=32, attrs={"units": "K"})
    (tmp_path / "t.csv").write_text("x,city,price\n1,Oslo,1.5\n2,Rome,\n3,Oslo,4.25\n")
    return values


@pytest.fixture
def shell(a, capsys):
    def call(*arguments):
        status = main(arguments)
        return Outcome(status, *capsys.readouterr())

    return call


@pytest.fixture
def ok(shell):
    """Runs a command that must succeed quietly, and gives its output."""

    def call(*arguments):
        status, out, err = shell(*arguments)
        assert (status, err) == (0, "")
        return out

    return call
