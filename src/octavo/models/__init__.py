"""From any MODEL to a local ONNX file and a complete spec."""
