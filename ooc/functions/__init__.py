"""The NumPy functions: they check arguments, work out shapes and dtypes, and build nodes."""
