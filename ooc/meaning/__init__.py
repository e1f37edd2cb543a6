"""Keeps stored values true to their attributes as they are opened, joined and saved."""
