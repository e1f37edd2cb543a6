"""A version of xarray or flox that a patch does not fit is never passed over in silence."""

import subprocess
import sys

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


def test_every_patch_fits_the_installed_versions():
    run("""if True:
        import pkgutil
        from ooc.interop.xarray.patches import PATCHES

        before = {patch.target: pkgutil.resolve_name(patch.target) for patch in PATCHES}
        labelled(np.asarray).sum(), np.sum(ooc.ones(3))
        assert all(pkgutil.resolve_name(target) is before[target] for target in before)
        labelled(ooc.asarray)
        assert not [target for target in before if pkgutil.resolve_name(target) is before[target]]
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
