# YOLOv7 at 640x640 for an accelerator's compiler: raw heads out, uint8 pixels in, plain QDQ between.
#
#   octavo quantize specs/yolov7.yaml -S source=path/to/yolov7.onnx --data images/ -o yolov7.int8.onnx
#
# If your export names its tensors otherwise, "octavo inspect" lists them.
source: yolov7.onnx
task: detect
decode: yolov7
outputs:
  - /model/model.105/m.0/Conv_output_0
  - /model/model.105/m.1/Conv_output_0
  - /model/model.105/m.2/Conv_output_0
shapes:
  images: [1, 3, 640, 640]
opset: 13
# Anchors are read from the tail that is cut off. A file exported without one needs them here; the COCO weights have:
# anchors: [[12, 16, 19, 36, 40, 28], [36, 75, 76, 55, 72, 146], [142, 110, 192, 243, 459, 401]]
preprocess:
  size: [640, 640]
  resize: letterbox
  pad: 114
quant:
  calibration: minmax
  input: uint8
  layout: nchw
  target: accelerator
