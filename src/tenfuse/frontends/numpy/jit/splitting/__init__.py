"""Partial compilation: Python runs a function's frame, and hands runs of statements to engines.

    for n in range(steps):            region:  for n in range(first, steps):
        u = step(u)                                u = step(u)
        if n % 100 == 0:                           if n % 100 == 0:
            plot(u)                                    exit to `plot(u)`, with n and u

The *driver* is the function itself, made able to skip to any statement. A *region* is a function
that is generated from some of its statements, and compiled like any other. Each of its *exits*
names the statement at which the driver goes on. A region checks its guards on every entry, so the
Python between two entries may change anything.
"""
