import os

import numpy as np
import pytest

from ooc.storage import system


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "0::/pod/job\n",
            {
                "pod/memory.max": "2000000",
                "pod/job/memory.max": "max",
                "pod/job/memory.high": "1000000",
                "pod/cpu.max": "max 100000",
                "pod/job/cpu.max": "50000 100000",
            },
        ),
        (
            "4:memory:/docker/unseen\n3:cpu,cpuacct:/job\n",
            {
                "memory/memory.limit_in_bytes": "1000000",
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_container_limits(tmp_path, monkeypatch, groups, files):
    for name, text in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "_CGROUPS", str(tmp_path))
    monkeypatch.setattr(system, "_OWN_CGROUPS", str(tmp_path / "own"))
    for name in ("_cpu_quotas", "_machine_memory"):
        monkeypatch.setattr(system, name, getattr(system, name).__wrapped__)
    assert (system.usable_cores(), system.usable_memory()) == (1, 1_000_000)


def test_peak_rss_is_in_bytes():
    held = np.ones(50 << 20, "u1")
    assert held.nbytes < system.peak_rss() < system.usable_memory()


def test_exchange_and_flush(tmp_path):
    paths = [tmp_path / str(number) for number in range(100)]
    for path in paths:
        (path / path.name).mkdir(parents=True)
    swapped = system.exchange(paths[0], paths[1])
    assert os.listdir(paths[0]) == ["1" if swapped else "0"]
    system.flush(paths)
    with pytest.raises(FileNotFoundError):
        system.flush([tmp_path / "missing"])
