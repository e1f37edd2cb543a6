"""The one way between stored bytes and arrays. Formats say where chunks lie, and their codecs."""
