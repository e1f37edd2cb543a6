"""An out-of-core array engine: NumPy expressions, fused and streamed over compressed arrays."""

__version__ = "0.1.0"
