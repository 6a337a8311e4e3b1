version: 3
data:
  digits: {source: data/digits}
models:
  net: {source: model.onnx, data: digits, metric: "scores.py:margin"}
