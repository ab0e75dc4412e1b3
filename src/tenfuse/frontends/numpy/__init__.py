"""Captures unmodified NumPy functions, by rewriting them and running them on fake values.

The layers, lowest first: `syntax`, `values`, `autodiff`, `host`, `interpret`, `jit`, `aot`. Each
imports only those before it. docs/capture.md follows one call through them.
"""
