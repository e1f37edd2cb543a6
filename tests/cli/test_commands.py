import itertools
import json
import pickle
import re
import socket
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import ooc
from ooc.storage.bcolz.source import BcolzSource

KERNELS = """
import numpy as np
import ooc

@ooc.kernel("(n),(n)->()")
def distance(p, q):
    return np.sqrt(((p - q) ** 2).sum())

def scaled(x, factor):
    return x * factor

def broken(x):
    return x.nothing
"""


def stored(path, member=None):
    return ooc.open(path, member).compute()


def test_eval_stores_appends_and_overwrites(ok, a):
    assert ok("eval", "-a * k", "a=a.bcolz", "k=2", "-o", "b.bcolz", "--attrs", "n=[1]") == ""
    ok("eval", "a", "a=a.bcolz", "-o", "b.bcolz", "--append", "--threads", "1")
    np.testing.assert_array_equal(stored("b.bcolz"), np.concat([-2 * a, a]))
    assert ooc.open("b.bcolz").attrs == {"n": [1]}
    ok("eval", "b[::-1]", "b=b.bcolz", "-o", "b.bcolz", "--overwrite", "--memory", "50MB")
    np.testing.assert_array_equal(stored("b.bcolz"), np.concat([-2 * a, a])[::-1])


def test_eval_stores_several_results_and_tables(ok, a):
    ok("eval", "a.min(0), {'top': a.max(1)}", "a=a.bcolz", "-o", "low.npy", "-o", "top.csv")
    np.testing.assert_array_equal(np.load("low.npy"), a.min(0))
    np.testing.assert_array_equal(stored("top.csv", "top"), a.max(1))


def test_results_print_as_numpys(ok, a):
    cases = {
        "a": a,
        "a[:3]": a[:3],
        "a[:0]": a[:0],
        "a.max()": a.max(),
        "a[a > -1]": a[a > -1],
        "a[a > 3]": a[a > 3],
        "a.reshape(2, 7 + 8, 90)": a.reshape(2, 15, 90),
        "a.T[:7]": a.T[:7],
        "a.shape": a.shape,
        "2 + 2": 4,
    }
    for text, expected in cases.items():
        assert ok("eval", text, "a=a.bcolz") == f"{expected}\n", text
    assert ok("eval", "a.min(), a.max()", "a=a.bcolz") == f"{a.min()}\n{a.max()}\n"


def test_printing_computes_only_the_ends(ok, monkeypatch):
    assert "999999999999]" in ok("eval", "arange(10**12)")
    assert ok("eval", "ones((10**9, 10**9))").count("...") == 7
    read, starts = BcolzSource.read_box, set()
    monkeypatch.setattr(
        BcolzSource,
        "read_box",
        lambda s, at, out: starts.add(at[0] // s.chunklen * s.chunklen) or read(s, at, out),
    )
    ok("eval", "a + 1", "a=a.bcolz")
    assert starts == {0, 288}


@pytest.mark.parametrize(
    ("index", "key"),
    [("3", 3), ("-2:, 1", np.s_[-2:, 1]), ("[:2]", np.s_[:2]), ("[4, 1]", [4, 1])],
)
def test_show_takes_a_slice(ok, a, index, key):
    assert ok("show", "a.bcolz", index) == f"{a[key]}\n"


def test_show_all_prints_exact_values(ok, a):
    lines = ok("show", "a.bcolz", "--all", "--chunk-bytes", "1kB").splitlines()
    np.testing.assert_array_equal(np.loadtxt(lines), a)


def test_tables_print_in_columns(ok):
    assert ok("show", "t.csv", "x > 1").splitlines() == [
        "x  city  price",
        "2  Rome    nan",
        "3  Oslo   4.25",
        "[2 rows]",
    ]
    assert ok("show", "t.csv", ":1", "--all", "--columns", "price,x") == "price\tx\n1.5\t1\n"
    long = ok("eval", "{'n': arange(10**10)}").split()
    assert long[1:8] == ["0", "1", "2", "3", "4", "...", "9999999995"]


def test_stored_text_cannot_steer_the_terminal(ok):
    ooc.Table({"n": np.array(["\x1b[2Ja\nb"])}).save("e.bcolz", attrs={"\x1b": "\x07"})
    for command in ("show", "info"):
        assert ok(command, "e.bcolz").replace("\n", "").isprintable()


def test_run_applies_kernels_and_functions(shell, ok, a):
    Path("mine.py").write_text(KERNELS)
    ok("run", "mine.py:scaled", "a.bcolz", "-0.5", "-o", "b.bcolz")
    ok("run", "mine.py:distance", "a.bcolz", "b.bcolz", "-o", "d.bcolz")
    np.testing.assert_allclose(stored("d.bcolz"), np.linalg.norm(1.5 * a, axis=1))
    assert "did you mean 'distance'" in shell("run", "mine.py:distnce", "a.bcolz").err
    assert "mine.py:13: AttributeError" in shell("run", "mine.py:broken", "a.bcolz").err


def test_run_writes_each_result_of_a_kernel(shell, ok, a):
    Path("two.py").write_text("import ooc\n@ooc.kernel\ndef parts(x):\n    return abs(x), x < 0")
    assert "there are 2" in shell("run", "two.py:parts", "a.bcolz", "-o", "size.npy").err
    ok("run", "two.py:parts", "a.bcolz", "-o", "size.npy", "-o", "sign.bcolz")
    assert (np.load("size.npy") == abs(a)).all() and (stored("sign.bcolz") == (a < 0)).all()


def test_explain_prints_the_plan_and_writes_nothing(ok):
    x = ooc.open("a.bcolz")
    out = ok("explain", "a - a.mean(0)", "a=a.bcolz", "-o", "z.bcolz", "--threads", "1")
    assert out == f"{ooc.explain(x - x.mean(0), threads=1)}\n"
    assert not Path("z.bcolz").exists()


def test_info_has_statistics_without_decoding(ok, a, monkeypatch):
    a[:40], a[77, 1] = np.nan, np.inf
    ooc.asarray(a).save("n.bcolz", chunklen=32, attrs={"fill": np.nan})
    monkeypatch.setattr(BcolzSource, "read_box", None)
    monkeypatch.setattr("ooc.cli.facts._CHUNKS_AT_ONCE", 1)
    facts = json.loads(ok("info", "n.bcolz", "--json"), parse_constant=pytest.fail)
    expected = {"shape": [300, 9], "dtype": "float64", "chunklen": 32, "attrs": {"fill": "NaN"}}
    expected |= {"min": np.nanmin(a), "max": "Infinity", "nan_count": 360}
    assert {key: facts[key] for key in expected} == expected
    assert ["nan_count", "360"] in [line.split() for line in ok("info", "n.bcolz").splitlines()]


@pytest.mark.parametrize("container", ["c.h5", "c.zarr"])
def test_info_and_verify_cover_every_member(ok, container):
    ok("convert", "a.bcolz", f"{container}::g/one")
    ok("convert", "t.csv", container, "--member", "two")
    members = json.loads(ok("info", container, "--json"))["members"]
    assert members["g/one"]["min"] is None
    assert list(members["two"]["columns"]) == ["x", "city", "price"]
    assert "g/one" in ok("info", container)
    assert ok("verify", container).count("no damage") == 2


def test_verify_lists_all_damage(shell, ok):
    assert "10 checked, 0 read without" in ok("verify", "a.bcolz")
    for chunk in (1, 4):
        file = Path(f"a.bcolz/data/__{chunk}.blp")
        data = bytearray(file.read_bytes())
        data[100] ^= 1
        file.write_bytes(data)
    status, out, err = shell("verify", "a.bcolz")
    assert (status, err) == (1, "ooc: error: damage in a.bcolz\n")
    assert "__1.blp" in out and "__4.blp" in out and "2 damaged" in out
    status, out, err = shell("eval", "a.sum()", "a=a.bcolz")
    assert (status, out, err.count("\n")) == (1, "", 1) and ".blp" in err


def test_convert_keeps_values_and_attributes_through_the_formats(shell, ok, a):
    chain = ["a.bcolz", "b.zarr", "c.nc::air", "d.parquet", "e.bcolz"]
    for source, target in itertools.pairwise(chain):
        ok("convert", source, target)
    assert ooc.open("c.nc", "air").attrs["units"] == ooc.open("e.bcolz").attrs["units"] == "K"
    for name in ("f.npy", "f.csv"):
        status, _, err = shell("convert", "a.bcolz", name)
        assert (status, err) == (
            0,
            f"ooc: warning: {name[2:]} has no place for attributes: units\n",
        )
    np.testing.assert_array_equal(np.load("f.npy"), a)
    np.testing.assert_array_equal(np.loadtxt("f.csv", delimiter=",", skiprows=1), a)
    np.testing.assert_array_equal(stored("c.nc", "air"), a)


def test_convert_keeps_the_attributes_of_columns(shell, ok):
    attrs = {"units": "EUR", "scale_factor": 2.0, "more": {"n": [1, None]}}
    ok("convert", "t.csv", "t.bcolz", "--column-attrs", f"price={json.dumps(attrs)}")
    for source, target in itertools.pairwise(["t.bcolz", "t.zarr", "t.h5", "t.parquet", "u.bcolz"]):
        ok("convert", source, target)
        table = ooc.open(target)
        assert [table.attrs, table["x"].attrs, table["price"].attrs] == [{}, {}, attrs]
    ok("convert", "t.h5", "u.bcolz", "--append")
    ok("convert", "u.bcolz", "v.bcolz", "--decode", "--column-attrs", 'price={"more": 1}')
    assert ooc.open("v.bcolz", "price").attrs == {"units": "EUR", "more": 1}
    assert stored("v.bcolz", "price")[3] == 3
    ok("convert", "t.bcolz", "x.csv", "--columns", "x")
    for target in ("u.csv", "u.npy"):
        assert "no place for attributes: price.units" in shell("convert", "t.bcolz", target).err
    assert "'prize'" in shell("convert", "t.csv", "w.bcolz", "--column-attrs", "prize={}").err


def test_convert_keeps_dimension_names_in_zarr(ok):
    xr.Dataset({"v": (("time", "x"), np.ones((2, 3)))}, {"time": [5, 6]}).to_netcdf("a.nc")
    with h5py.File("a.nc") as file, h5py.File("copy.h5", "w") as other:
        file.copy("v", other)  # which leaves its dimensions behind
    assert "dimensions" not in ok("info", "copy.h5")
    assert json.loads(ok("info", "a.nc::time", "--json"))["dimensions"] == ["time"]
    ok("convert", "a.nc::v", "b.zarr")
    ok("convert", "b.zarr", "c.zarr", "--zarr-format", "2")
    assert json.loads(ok("info", "c.zarr", "--json"))["dimensions"] == ["time", "x"]


def test_convert_rechunks_and_recompresses_in_place(ok, a):
    layout = "--chunklen", "7", "--codec", "zstd", "--level", "1", "--no-byte-shuffle"
    ok("convert", "a.bcolz", "a.bcolz", "--overwrite", *layout, "--attrs", '{"n": 1}')
    facts = json.loads(ok("info", "a.bcolz", "--json"))
    found = [facts[key] for key in ("chunklen", "codec", "level", "shuffle", "attrs")]
    assert found == [7, "zstd", 1, "none", {"units": "K", "n": 1}]
    np.testing.assert_array_equal(stored("a.bcolz"), a)


def test_convert_joins_a_pattern_and_decodes(ok):
    for n in (2, 10):
        with h5py.File(f"p{n}.h5", "w") as file:
            file["v"] = np.array([n, -1], "i2")
            file["v"].attrs.update(scale_factor=0.5, _FillValue=np.int16(-1), units="m")
    ok("convert", "p*.h5::v", "raw.bcolz")
    ok("convert", "p*.h5::v", "real.bcolz", "--decode")
    np.testing.assert_array_equal(stored("real.bcolz"), [1, np.nan, 5, np.nan])
    assert ooc.open("real.bcolz").attrs == {"units": "m"}
    assert ooc.open("raw.bcolz").attrs["scale_factor"] == 0.5
    assert len(ok("info", "p*.h5", "--json").splitlines()) == 2


def test_convert_refuses_to_join_values_of_different_meaning(shell, ok):
    for n in (1, 2):
        with h5py.File(f"p{n}.h5", "w") as file:
            file["v"], file["time"] = np.array([4], "i2"), [0]
            file["v"].attrs["scale_factor"] = n / 4
            file["time"].attrs["units"] = f"days since 200{n}-01-01"
    ok("convert", "p1.h5::v", "raw.bcolz", "--append")
    for job in (["p*.h5::v", "b.bcolz"], ["p2.h5::v", "raw.bcolz", "--append"]):
        assert "scale_factor 0.25 and p2.h5 has 0.5" in shell("convert", *job).err
    assert "days since 2002" in shell("convert", "p*.h5::time", "b.bcolz").err
    ok("convert", "p1.h5::v", "raw.bcolz", "--append")
    assert ooc.open("raw.bcolz", decode=True).compute().tolist() == [1, 1]
    ok("convert", "p*.h5::v", "b.bcolz", "--decode")
    assert stored("b.bcolz").tolist() == [1, 2]


def test_convert_between_records_and_tables(ok):
    for source, target in [("t.csv", "t.npy"), ("t.npy", "t.parquet"), ("t.npy", "t.bcolz")]:
        ok("convert", source, target)
    for records in (np.load("t.npy"), stored("t.parquet"), stored("t.bcolz")):
        assert records.dtype.names == ("x", "city", "price")
        assert records.tobytes() == stored("t.csv").tobytes()


def test_verify_goes_on_past_a_member_that_it_cannot_read(shell):
    with h5py.File("c.h5", "w") as file:
        file["a"], file["b"] = h5py.Empty("f4"), [1]
    status, out, err = shell("verify", "c.h5")
    assert status == 1 and "c.h5::b: no damage" in out and "c.h5::a" in err


def test_csv_options_go_to_the_input_or_else_the_output(ok):
    Path("in.txt").write_bytes("Title\nzip;Köln\n01;1,5\n02;-9\nsum;2\n".encode("cp1252"))
    options = "--input-format csv --encoding cp1252 --delimiter ; --decimal , --skip-rows 1"
    options += " --skip-footer 1 --missing -9 --dtypes zip=str"
    ok("convert", "in.txt", "out.csv", *options.split(), "--output-delimiter", "|")
    assert Path("out.csv").read_text().replace('"', "").split() == ["zip|Köln", "01|1.5", "02|"]
    ok("convert", "out.csv", "t.bcolz")
    ok("convert", "t.bcolz", "back.csv", "--delimiter", "tab", "--decimal", ",")
    assert "\t1,5" in Path("back.csv").read_text().replace('"', "")


def test_advice_is_spelt_as_options_that_work(shell, ok):
    Path("odd.csv").write_text("item,price\na,1.5\nb,2.5\nc,ca. 3\nTotal,7\n")
    assert "--skip-footer 1 " in shell("show", "odd.csv").err
    assert "--dtypes price=str" in shell("show", "odd.csv", "--skip-footer", "1").err
    assert "ca. 3" in ok("show", "odd.csv", "--skip-footer", "1", "--dtypes", "price=str")


def test_images_are_stacked_converted_and_drawn(shell, ok):
    values = np.random.default_rng(0).integers(0, 999, (3, 20, 30), "u2")
    for at, plane in enumerate(values):
        ooc.asarray(plane).save(f"z{at}.tif")
    ok("convert", "z*.tif", "s.ome.zarr", "--stack", "--scale", "2,0.5,0.5", "--levels", "2")
    ok("eval", "s > 500", "s=s.ome.zarr", "-o", "s.ome.zarr::labels/bright")
    assert "labels/bright" in shell("convert", "s.ome.zarr", "full.tif").err
    np.testing.assert_array_equal(ooc.open("full.tif"), values)
    ok("convert", "s.ome.zarr", "half.tif", "--input-level", "1", "--level", "9")
    facts = json.loads(ok("info", "half.tif", "--json"))
    assert facts["shape"] == [3, 10, 15] and facts["attrs"]["pixel_size"] == {
        "z": 2,
        "y": 1,
        "x": 1,
    }
    assert "labels/bright/0" in ok("verify", "s.ome.zarr") and "multiscales" in ok(
        "info", "s.ome.zarr"
    )
    ok("plot", "s.ome.zarr", "-o", "p.png", "--project", "max", "--cmap", "magma")
    ok("plot", "half.tif", "-o", "q.png", "--channels", "2,1,0", "--contrast", "2", "98")


def test_plot_writes_an_image_once(shell, ok):
    ok("plot", "a.bcolz", "-o", "p.png")
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    again = "plot", "t.csv::price", "1:", "-o", "p.png", "--kind", "histogram", "--range", "-1", "9"
    assert "--overwrite" in shell(*again).err
    ok(*again, "--overwrite")


def test_demo_reports_and_cleans_up(ok):
    Path("work").mkdir()
    out = ok("demo", "--size", "10MB", "--temp-dir", "work")
    for words in ("pass 2", "throughput", "peak memory", "0.000000, standard deviation 1.000000"):
        assert words in out
    assert not list(Path("work").iterdir())


def test_an_absent_scheduler_is_one_line(shell, monkeypatch):
    monkeypatch.setattr("ooc.cli.job._CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        status, _, err = shell("show", "a.bcolz", "--scheduler", address)
    assert (status, err.count("\n")) == (1, 1) and address in err


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("evl a", 2, "evl"),
        ("eval", 2, "EXPRESSION"),
        ("eval sqr(a) a=a.bcolz", 2, "did you mean 'sqrt'"),
        ("eval a a.bcolz", 2, "NAME=PATH"),
        ("eval a a=a.bcolz a=a.bcolz", 2, "twice"),
        ("eval a a=a.bcolz --thread 2", 2, "--threads"),
        ("eval a a=a.bcolz --threads 0", 2, "--threads"),
        ("eval a a=a.bcolz --memory lots", 2, "200MB"),
        ("eval a a=a.bcolz --resume", 2, "--resume needs an output"),
        ("eval a a=a.bcolz --skip-rows 1", 2, "--skip-rows does not apply"),
        ("eval a,a a=a.bcolz -o b", 2, "one -o for each"),
        ("eval a a=a.bcolz -o b --overwrite --append", 2, "exclude"),
        ("eval rolling(a,3) a=a.bcolz", 2, ".mean()"),
        ("eval a a=none.bcolz", 1, "none.bcolz: No such file"),
        ("eval a+a.T a=a.bcolz", 1, "(300, 9)"),
        ("eval t.prize t=t.csv", 1, "error: there is no column 'prize': did you mean 'price'"),
        ("eval a a=a.bcolz -o a.bcolz", 1, "--overwrite"),
        ("eval cumsum(t) t=t.csv", 1, "take one of its columns"),
        ("eval a a=a.bcolz -o b.xyz", 1, "unknown suffix"),
        ("eval a+1 a=a.bcolz -o b --memory 1kB", 1, "memory"),
        ("eval a.sum() a=a.bcolz -o b", 1, "0-d"),
        ("eval ones((2,)*30)", 2, "numbers or arrays"),
        ("eval ones((7,7,7,7,7,7,7,7,7,7,7))", 1, "take a slice"),
        ("run mine.py a.bcolz", 2, "FILE.py:NAME"),
        ("run none.py:f a.bcolz", 1, "none.py: No such file"),
        ("show a.bcolz 300", 1, "out of bounds"),
        ("show a.bcolz 1:2:3:4", 2, "syntax"),
        ("info .", 1, "not a store"),
        ("info none*.nc", 1, "No such file"),
        ("verify none", 1, "No such file"),
        ("convert a.bcolz b --codec nope", 1, "codec"),
        ("convert a.bcolz b --attrs units", 2, "KEY=VALUE"),
        ("plot t.csv -o p.png", 2, "t.csv::NAME"),
        ("plot a.bcolz -o a.npy --overwrite", 1, "suffix"),
    ],
)
def test_a_failure_is_one_line_and_leaves_nothing(shell, command, status, words):
    outcome = shell(*command.split())
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (status, "", 1)
    assert outcome.err.startswith("ooc: error: ") and words in outcome.err
    assert sorted(path.name for path in Path().iterdir()) == ["a.bcolz", "t.csv"]


def test_version_help_and_traceback(shell, ok):
    assert ok("--version") == f"ooc {ooc.__version__}\n"
    assert shell().status == 2
    help_text = ok("convert", "-h")
    for name in ooc.options.NAMES - {"executor"}:
        assert f"--{name.replace('_', '-')}" in help_text
    with pytest.raises(FileNotFoundError):
        shell("--traceback", "info", "none")


def test_messages_name_flags_and_leave_the_users_text_alone(shell, ok, tmp_path):
    (tmp_path / "the option level=1.csv").write_text("unit price,x\n1.5,1\n2.5,2\nca. 3,3\n")
    said = shell("show", "the option level=1.csv").err
    assert "the option level=1.csv" in said and "name it in --missing" in said
    assert "--dtypes 'unit price=str'" in said
    assert "ca. 3" in ok("show", "the option level=1.csv", "--dtypes", "unit price=str")
    said = shell("eval", "a + 1", "a=a.bcolz", "-o", "b.bcolz", "--memory", "1kB").err
    ok("eval", "a + 1", "a=a.bcolz", "-o", "b.bcolz", *re.findall(r"--memory \w+", said)[0].split())


def test_an_error_keeps_its_options_in_another_process(a):
    with pytest.raises(FileExistsError, match="use overwrite or append") as caught:
        ooc.ones(3).save("a.bcolz")
    (message,) = pickle.loads(pickle.dumps(caught.value)).args
    assert message.spelt(lambda option: option.name.upper()).endswith("OVERWRITE or APPEND")


def test_groupby(shell):
    requests = "total=x:sum", "price:last", "high=price:quantile:0.5"
    assert shell("groupby", "t.csv", "--by", "city", *requests, "-o", "out.bcolz").status == 0
    rows = ooc.open("out.bcolz").compute()
    assert rows.dtype.names == ("city", "total", "price_last", "high")
    assert rows[0].tolist() == ("Oslo", 4, 4.25, 2.875) and np.isnan(rows["high"][1])
    assert shell("groupby", "t.csv", "--by", "city,x").out.split()[:3] == ["city", "x", "rows"]
    for arguments, problem in [
        (["t.csv", "--by", "town"], "no column 'town'"),
        (["t.csv", "--by", "city", "price"], "NAME=COLUMN:STATISTIC"),
        (["t.csv", "--by", "city", "price:meen"], "did you mean 'mean'"),
        (["t.csv", "--by", "city", "n=x:sum", "n=x:max"], "two statistics"),
        (["a.bcolz", "--by", "x"], "needs a table"),
    ]:
        outcome = shell("groupby", *arguments)
        assert outcome.status and problem in outcome.err and "Traceback" not in outcome.err
