"""Parquet, CSV and DataFrames, through pyarrow."""
