"""Turns a recursive function into one loop with a stack of its own.

Back ends, derivatives and engine files then see nothing new, and the machine's stack cannot
overflow. The loop's state says which block runs next, and holds that block's parameters. Any other
value that a later block needs is saved in the frame: a row of the stack.

    f(n):                               loop (at, depth, x, stack) while at != done:
      if n == 0: return 1                 if at == entry:
      return n * f(n - 1)       =>          if x == 0:  depth -= 1; at = stack[depth, 0]; x = 1
                                            else:       stack[depth] = rest, x; depth += 1; x -= 1
                                          if at == rest:
                                            x *= stack[depth, 1]; depth -= 1; at = stack[depth, 0]
"""

from tenfuse.passes.recursion.machine import call_as_loop

__all__ = ["call_as_loop"]
