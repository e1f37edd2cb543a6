"""Lazy random arrays, whose values follow from a seed alone. See docs/random.md."""

from ooc.api.generator import Generator, default_rng

__all__ = ["Generator", "default_rng"]
