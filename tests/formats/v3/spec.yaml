version: 3
source: ../v1/model.onnx
data: digits
metric: scores.py:margin
