"""What only a real process shows: imports, signals, pipes and completion."""

import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ooc

OOC = [sys.executable, "-m", "ooc"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
STOPS_ONCE = """
import os, signal
import ooc

def twice(rows):
    if rows[0, 0] == {mark!r} and os.path.exists("stop"):
        os.remove("stop")
        os.kill(os.getpid(), signal.{signal})
    return 2 * rows

def job(x):
    return ooc.map_chunks(twice, x)
"""


def run(*command, **settings):
    return subprocess.run(command, **PIPES, timeout=120, **settings)


def imported(*arguments):
    done = run(sys.executable, "-X", "importtime", "-m", "ooc", *arguments, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_light_commands_import_nothing_heavy(a):
    heavy = {"numba", "llvmlite", "matplotlib", "pyarrow", "h5py", "distributed"}
    for arguments in (["--help"], ["info", "a.bcolz"]):
        modules = imported(*arguments)
        assert "ooc.cli" in modules and not modules & heavy
    imported("eval", "a * 2 + 1", "a=a.bcolz")
    assert "numba" not in imported("eval", "a * 2 + 1", "a=a.bcolz")


def test_text_that_the_terminal_lacks_is_escaped(a):
    Path("t.csv").write_text("city\nZürich\n", "utf-8")
    done = run(*OOC, "show", "t.csv", "--all", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.stdout == "city\nZ\\xfcrich\n"


def test_a_closed_pipe_ends_quietly():
    with subprocess.Popen([*OOC, "eval", "arange(10**12)", "--all"], **PIPES) as process:
        assert process.stdout.readline() == "0\n"
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (141, "")


STUCK = """
import ooc

@ooc.kernel
def stuck(x):
    while x > 0:
        x = x % 7 + 1
    return x

def job():
    stuck(ooc.zeros(9)).compute()
    print("compiled", flush=True)
    return stuck(ooc.ones(9))
"""


def test_ctrl_c_ends_a_stuck_kernel(a):
    Path("mine.py").write_text(STUCK)
    command = [*OOC, "run", "mine.py:job", "-o", "b.npy"]
    listening = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, **PIPES, **listening) as process:
        try:
            assert process.stdout.readline() == "compiled\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1.5)
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), process.stderr.read()) == (130, "ooc: interrupted\n")
        finally:
            process.kill()
    assert not os.path.exists("b.npy")


def interrupted(a, name, *options):
    Path("mine.py").write_text(STOPS_ONCE.format(mark=float(a[192, 0]), signal=name))
    Path("stop").touch()
    layout = "--chunklen", "32", "--chunk-bytes", "2304"
    command = [*OOC, "run", "mine.py:job", "a.bcolz", "-o", "b.bcolz", *layout, *options]
    return command, run(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))


def test_ctrl_c_is_one_line_and_leaves_nothing(a):
    _, done = interrupted(a, "SIGINT")
    assert (done.returncode, done.stderr) == (130, "ooc: interrupted\n")
    assert sorted(os.listdir()) == ["a.bcolz", "mine.py", "t.csv"]


@pytest.mark.parametrize("changed", [False, True])
def test_resume_says_when_it_starts_over(a, changed):
    command, done = interrupted(a, "SIGKILL", "--resume")
    assert done.returncode == -signal.SIGKILL
    if changed:
        ooc.asarray(a := a + 1).save("a.bcolz", overwrite=True, chunklen=32)
    done = run(*command, check=True)
    assert done.stderr.count("\n") == changed
    assert done.stderr.startswith("ooc: warning: ") == ("starting over" in done.stderr) == changed
    np.testing.assert_array_equal(ooc.open("b.bcolz"), 2 * a)


def test_completion(ok):
    assert "_OOC_COMPLETE=zsh_complete" in ok("completion", "zsh")
    for words, expected in [("ooc conv", "plain,convert"), ("ooc eval a --overw", "--overwrite")]:
        asking = {"_OOC_COMPLETE": "bash_complete", "COMP_WORDS": words}
        asking["COMP_CWORD"] = str(words.count(" "))
        assert expected in run(*OOC, env=os.environ | asking).stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ("convert", "t.csv", "-", "--format", "bcolz"),
        ("plot", "a.bcolz", "-o", "-"),
    ],
)
def test_only_csv_goes_to_a_pipe(shell, arguments):
    status, _, err = shell(*arguments)
    assert status and "pipe" in err and sorted(os.listdir()) == ["a.bcolz", "t.csv"]


def test_a_dash_is_csv_on_standard_input_and_output(shell, ok, monkeypatch):
    def given(text):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))

    given("n;city\n1;Oslo\n2;Zürich\n")
    assert ok("eval", "t[n > 1]", "t=-", "n=-::n", "-o", "-") == "n,city\n2,Zürich\n"
    assert ok("convert", "t.csv::x", "-", "--delimiter", ",") == "value\n1\n2\n3\n"
    given("a,b\n1,2\n3\n")
    status, out, err = shell("convert", "-", "-")
    assert (status, out) == (1, "") and "error: standard input, line 3" in err
    assert sorted(os.listdir()) == ["a.bcolz", "t.csv"]


def test_a_name_may_begin_with_a_dash(ok):
    ok("convert", "t.csv", "-b.npy")
    assert os.path.exists("-b.npy")


def test_warnings_name_the_flags(shell, ok):
    assert "--codec is ignored" in shell("convert", "t.csv", "u.csv", "--codec", "zstd").err
    Path("f.csv").write_text("a\n=b\n")
    assert "give --escape-formulas" in shell("convert", "f.csv", "g.csv").err
    ok("convert", "f.csv", "h.csv", "--escape-formulas")
    ok("convert", "f.csv", "h.parquet", "--no-checksum")
    assert Path("h.csv").read_text().splitlines()[1:] == ["'=b"]


def test_a_pipe_is_refused_before_it_is_read(shell):
    os.mkfifo("pipe.csv")
    status, _, err = shell("show", "pipe.csv")
    assert status == 1 and "pipe.csv is a pipe" in err
