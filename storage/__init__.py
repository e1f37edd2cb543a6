"""Rows in, rows out: formats, chunk files and atomic publishing. Knows no expressions."""
