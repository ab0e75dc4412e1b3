"""Captures a call as a subgraph that `tenfuse.transforms.autodiff` can differentiate.

This layer maps Python's containers, aliases and side effects to that graph's parameters and
results, and back. The public `grad`, `vjp` and `jvp` are in `jit.derivatives`.
"""
