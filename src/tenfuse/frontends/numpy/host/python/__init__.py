"""The operations that a derivative leaves to Python, each of which becomes a host call.

`jit` splits a function around such a statement. A derivative cannot, since its reverse sweep needs
the whole graph. So here Python and compiled code must not share anything that either of them
changes: whatever Python can reach is opaque to compiled code, and arrays cross as copies.
"""
