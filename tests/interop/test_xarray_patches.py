"""A version of xarray or flox that a patch does not fit is never passed over in silence."""

import subprocess
import sys

import pytest

SETUP = """
import sys, warnings
import numpy as np, pytest, xarray as xr
import ooc

def labelled(wrap):
    values = wrap(np.array([1.0, np.nan, 3.0, 4.0]))
    return xr.DataArray(values, {"k": ("x", [0, 1, 0, 1])}, "x")

warnings.simplefilter("error", UserWarning)
"""


def run(script):
    subprocess.run([sys.executable, "-c", SETUP + script], check=True)


@pytest.mark.parametrize("dask", [True, False])
def test_every_patch_fits_the_installed_versions(dask):
    run(f"""if True:
        sys.modules.update({{}} if {dask} else {{"dask": None}})
        import pkgutil
        from ooc.interop.xarray_patches import ALWAYS, WITH_FLOX, WITHOUT_DASK
        from xarray.namedarray.parallelcompat import list_chunkmanagers

        targets = [patch.target for patch in ALWAYS + WITH_FLOX + WITHOUT_DASK]
        before = {{target: pkgutil.resolve_name(target) for target in targets}}
        labelled(np.asarray).sum()
        assert all(pkgutil.resolve_name(target) is before[target] for target in targets)
        labelled(ooc.asarray)
        changed = [t for t in targets if pkgutil.resolve_name(t) is not before[t]]
        wanted = ALWAYS + WITH_FLOX + ([] if "dask" in list_chunkmanagers() else WITHOUT_DASK)
        assert changed == [patch.target for patch in wanted]
    """)


def test_an_operation_whose_patch_does_not_fit_warns():
    run("""if True:
        import flox.xarray
        from xarray.core import accessor_dt, nputils

        # As later versions might: rename a function, rename a parameter, and add one.
        del accessor_dt._strftime
        reduce, solve = flox.xarray.groupby_reduce, nputils.least_squares
        flox.xarray.groupby_reduce = lambda data, *by, **options: reduce(data, *by, **options)
        nputils.least_squares = lambda weights, lhs, rhs: solve(lhs, rhs)

        lazy, loaded = labelled(ooc.asarray), labelled(np.asarray)
        for name, use in {
            "groupby": lambda d: d.groupby("k").sum(),
            "resample": lambda d: d.to_dataset(name="v").resample,
            "polyfit": lambda d: d.polyfit,
            "dt": lambda d: d.fillna(0).astype(int).astype("M8[ns]").dt.year,
        }.items():
            with pytest.raises(UserWarning, match=f"^{name} may fail or load its data whole"):
                use(lazy)
            use(loaded)
        assert isinstance(lazy.rolling(x=2).mean().ffill("x").data, ooc.Array)
    """)
