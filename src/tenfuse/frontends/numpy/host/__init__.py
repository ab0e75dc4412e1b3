"""Calls from compiled code out to Python: `print`, `raise`, libraries and registered functions.

This layer works out the types of their results while capturing. At run time it makes the calls,
and records those with effects so that a repeated run does not make them twice.
"""
