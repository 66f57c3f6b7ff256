"""ONNX files. The graph is a trace of the model's own JAX code, so no family describes one."""
