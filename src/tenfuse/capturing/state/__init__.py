"""Finds the state of a program that is built ahead of time: what one call leaves for the next.

One capture serves if every later call computes the same as the first, so a program that
changes anything is captured again from where it left off (`later_calls`), and the graphs are
compared (`digests`). `snapshot` finds and undoes the changes, in the containers of `holders`.
`patches` replaces what cannot be undone, such as clocks and iterators, and `scratch` tells work
arrays from arrays that carry values over.

If later calls differ, the engine keeps the state. `machine` captures each of its `phases`, whose
`structure` holds arrays and numbers that lie in `hidden` parameters. `linking` joins those
captures, and `in_place` keeps a growing array from being copied.
"""
