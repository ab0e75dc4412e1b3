"""Diffs the benchmarks' generated code between two commits. Run `python -m benchmarks.codegen`.

`programs` and `recording` run with an older tenfuse on their path, so they may use only its public
names.
"""
