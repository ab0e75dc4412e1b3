"""The functions that users call: `jit`, `grad` and its kin, and `checked`.

This layer decides when to capture and with what specialisation, keeps the compiled variants,
dispatches on their guards, and recovers from runs that fail.
"""
