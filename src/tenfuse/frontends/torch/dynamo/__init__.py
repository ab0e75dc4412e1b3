"""Compiles the FX graphs that `torch.compile` hands over, with weights as run-time inputs."""
