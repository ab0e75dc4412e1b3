"""Plain NumPy programs to try the compiler on."""
