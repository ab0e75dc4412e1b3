"""Dtypes, symbolic sizes, index maps and the typed graph."""
