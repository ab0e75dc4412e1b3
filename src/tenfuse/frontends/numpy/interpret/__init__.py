"""What Python's statements, expressions and builtins mean during a capture.

Rewritten code enters through `hooks`. The `Interpreter` holds the state of one run, and `epilogue`
generates the code that rebuilds its result and repeats its side effects.
"""
