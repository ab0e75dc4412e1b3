"""Turns ATen operators on fake tensors into graph nodes, for `torch.compile` and `build` alike."""
