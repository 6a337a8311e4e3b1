"""What the two back ends that write ONNX have in common."""
