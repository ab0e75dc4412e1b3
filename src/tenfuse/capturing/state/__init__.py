"""Finds the state of a program that is built ahead of time: what one call leaves for the next.

An engine repeats the first call. That is right if every later call computes the same, so a program
that changes anything is captured again from where it left off (`later_calls`), and the graphs are
compared (`digests`). `snapshot` finds and undoes the changes, in the containers of `holders`.
`patches` replaces what cannot be undone, such as clocks and iterators, and `scratch` tells work
arrays from arrays that carry values over.
"""
