"""PyTorch's dtypes, layouts, memory and operator schemas, in the compiler's terms."""
