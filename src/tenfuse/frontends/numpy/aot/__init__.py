"""Captures a function for `tenfuse.build`, whose engine runs with no Python and no guards.

So this layer proves what `jit` would check on each call: that no call leaves state for the next,
and that the answer does not depend on the strides of the inputs.
"""
