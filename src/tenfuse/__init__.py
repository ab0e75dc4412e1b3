"""A tensor compiler for unmodified NumPy and PyTorch code."""
