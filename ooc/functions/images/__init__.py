"""The functions of `ooc.ndimage`, by SciPy's rules."""
