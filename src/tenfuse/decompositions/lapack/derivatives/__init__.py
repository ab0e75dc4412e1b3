"""Derivatives of solves and factorisations.

Each function takes a result that is known, or else computes it, and gives it a pullback. Pullbacks
are written with these same functions, so they have derivatives of every order. Nothing here raises
or calls the host: what fails is NaN. All take stacks of matrices, real or complex.
"""
