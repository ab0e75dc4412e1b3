"""ONNX models: reading them, and running their nodes on fake arrays."""
