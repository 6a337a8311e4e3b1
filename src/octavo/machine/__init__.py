"""Measures what ONNX Runtime's kernels cost on one machine, for `quant.machine`."""
