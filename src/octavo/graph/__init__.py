"""ONNX passes, one a module, and model metadata."""
