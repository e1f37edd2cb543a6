"""The small picture in a notebook's view of an image file."""

from __future__ import annotations

import base64
import math
from html import escape

import imagecodecs
import numpy as np

from ooc.algorithms.joining import Concatenation
from ooc.algorithms.views import View
from ooc.display.picture import Look, is_image
from ooc.errors import Error
from ooc.graph.kinds import Input, source_in
from ooc.graph.node import postorder
from ooc.meaning.described import Described

_SIDE = 320  # pixels
_MOST_BYTES = 64 << 20  # that showing a value may read


def thumbnail(array: Described) -> str:
    """HTML, for a stored image or a part of one. Nothing for what would have to be computed."""
    nodes = postorder([array._node])
    is_stored = all(isinstance(node.op, Input | View | Concatenation) for node in nodes)
    if not (is_stored and is_image(array) and array._node.size):
        return ""
    look = Look(array)
    try:
        node = look.coarsest(_SIDE)
        sources = filter(None, map(source_in, postorder([node])))
        depth = max(math.prod(s.chunk_shape[:-2]) if not s.flat else 1 for s in sources)
        depth = 1 if look.plane[1] < array.ndim - 1 else depth  # its channels are counted anyway
        if (
            depth * sum(plane.size for plane in look.planes(node)) * node.dtype.itemsize
            > _MOST_BYTES
        ):
            return "<p>It has no level small enough to show at once. Call plot().</p>"
        picture = look.picture(node, 2 * _SIDE, {"progress": False})
    except (Error, OSError) as error:
        return f"<p>{escape(str(error))}</p>"
    pixels = np.rint(255 * picture.blended(look.limits(picture))).astype(np.uint8)
    height, width = array.shape[look.plane[0]] * look.aspect, array.shape[look.plane[1]]
    height, width = (max(round(side * _SIDE / max(height, width)), 1) for side in (height, width))
    data = base64.b64encode(imagecodecs.png_encode(pixels)).decode()
    style = f"width:{width}px;height:{height}px"
    return f'<img src="data:image/png;base64,{data}" style="{style}"/><p>{escape(look.caption)}</p>'
