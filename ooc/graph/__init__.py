"""Lazy expressions: interned nodes, and the kinds of operation that the planner knows."""
