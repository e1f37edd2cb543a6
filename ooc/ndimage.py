"""SciPy's `ndimage` for Arrays, lazily, and `measure`. See docs/images.md."""

from ooc.api.namespace import public as _public
from ooc.functions.images import interpolation as _interpolation
from ooc.functions.images import morphology as _morphology
from ooc.functions.images import neighbourhoods as _neighbourhoods
from ooc.functions.images import objects as _objects
from ooc.functions.images import separable as _separable
from ooc.meaning.carrying import of_image as _of_image

_FUNCTIONS = {
    name: _public(name, getattr(module, name), _of_image, __name__)
    for module in (_interpolation, _morphology, _neighbourhoods, _objects, _separable)
    for name in module.__all__
}
globals().update(_FUNCTIONS)
__all__ = sorted(_FUNCTIONS)
