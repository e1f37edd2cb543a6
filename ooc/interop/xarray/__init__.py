"""Arrays inside xarray. These are its entry points.

xarray imports this package for everyone who has ooc installed, so importing it changes nothing.
"""

from ooc.interop.xarray.engine import Backend
from ooc.interop.xarray.manager import Abstainer, ChunkManager

__all__ = ["Abstainer", "Backend", "ChunkManager"]
