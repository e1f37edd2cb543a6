"""xarray and dask, which wrap Arrays or are wrapped by them."""
