"""Captures unmodified NumPy functions, by rewriting them and running them on fake values."""
