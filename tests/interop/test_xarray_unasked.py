"""xarray is left alone unless ooc is asked for."""

import subprocess
import sys


def run(script, folder, *arguments):
    subprocess.run(
        [sys.executable, "-W", "ignore", "-c", script, *arguments], check=True, cwd=folder
    )


def test_without_dask_xarray_is_as_without_ooc(tmp_path):
    script = """if True:
        import sys
        sys.modules.update(dask=None, flox=None)
        import numpy as np, pytest, xarray as xr

        def check_unasked():
            d = xr.open_zarr("d.zarr")
            d.v.values[0] = 9
            assert d.v.values[0] == 9 and d.s.values[1] == "bc" and not d.chunks
            with pytest.raises(ImportError, match="dask"):
                d.chunk()
            assert xr.get_options()["chunk_manager"] == "dask"

        columns = {"v": ("x", [1.0, 2.0]), "s": ("x", np.array(["a", "bc"], object))}
        xr.Dataset(columns, {"k": ("x", [0, 1]), "x": [0, 1]}).to_zarr("d.zarr")
        check_unasked()
        asked = [xr.open_zarr("d.zarr", chunked_array_type="ooc", drop_variables="s")]
        asked.append(xr.open_dataset("d.zarr", engine="ooc", chunks={}, drop_variables="s"))
        with xr.set_options(chunk_manager="ooc"):
            asked.append(xr.open_zarr("d.zarr", drop_variables="s"))
        for d in asked:
            v = d.v.chunk(x=1).assign_coords(k=d.k.compute())
            assert type(v.data).__module__ == "ooc.api.array"
            assert (v.groupby("k") - v.compute().groupby("k").mean()).values.tolist() == [0, 0]
            assert d.interp(x=[0.5]).v.values == 1.5
        check_unasked()
    """
    run(script, tmp_path)


def test_another_sole_chunk_manager_stays_the_default(tmp_path):
    (tmp_path / "other-1.dist-info").mkdir()
    (tmp_path / "other-1.dist-info/METADATA").write_text("Name: other\nVersion: 1\n")
    points = "[xarray.chunkmanagers]\nother = __main__:Other\n"
    (tmp_path / "other-1.dist-info/entry_points.txt").write_text(points)
    script = """if True:
        import sys
        sys.modules.update(dask=None)
        from xarray.namedarray.parallelcompat import guess_chunkmanager

        class Other:
            available = True

        assert type(guess_chunkmanager(None)) is Other
    """
    run(script, tmp_path)
