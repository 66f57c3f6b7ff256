"""Exports to ONNX. The graph is a trace of the model's JAX code, so no family describes one."""
