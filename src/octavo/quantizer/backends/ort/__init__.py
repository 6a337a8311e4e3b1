"""The back end `ort`: the forms that ONNX Runtime turns into its fastest uint8 kernels, such as QLinearConv."""
