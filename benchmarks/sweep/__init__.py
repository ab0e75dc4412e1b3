"""Times each NumPy function that compiles against NumPy itself, and lists the losses."""
