version: 2
source: ../v1/model.onnx
task: classify
preprocess: {size: [16, 16], resize: stretch, interpolation: nearest, channels: rgb, divide: 255, mean: 0, std: 1}
classes: [zero, one, two, three, four, five, six, seven, eight, nine]
data: digits
quant: {samples: 8, per_channel: false}
gate: {max_drop: 2, min_matches: 90}
