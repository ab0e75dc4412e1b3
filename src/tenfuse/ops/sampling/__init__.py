"""Random draws that continue the streams of NumPy's and Python's own generators.

A *sampler* is a function of a `Source` of random bits, written in a small part of Python: ints
that fit 64 bits, floats, flat arrays, loops and `math`. The CPU back end translates it to native
code. Python itself runs it only to check that it agrees with the installed library. The order of
its operations decides the last bits of a draw, so it must stay as it is.
"""
