"""Last: the ONNX nodes that the target's runtime turns into integer kernels."""
