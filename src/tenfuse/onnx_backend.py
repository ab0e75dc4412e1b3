"""tenfuse as an ONNX backend: a module that `onnx.backend.test` and its kin can drive."""

from tenfuse.frontends.onnx.backend import Backend

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
