# Try a change with: dvc exp run -S quant.per_channel=true
# A key that isn't listed here, such as one model's override, takes a plus: -S +models.NAME.quant.samples=64
version: 3

# The recipe. A model's own `quant:` overrides single keys.
quant:
  engine: octavo # or onnxruntime: its stock quantizer, as the baseline
  mode: static # or dynamic, weights, fp16
  per_channel: false # a scale for each channel of a weight, or one for the whole tensor
  activations: uint8 # or int8
  int16: null # true gives 16 bits to the tensors that need them, where the target has them
  weights: int8 # or uint8, or int4 for a smaller file
  calibration: auto # or mse, minmax, percentile, entropy
  samples: 256 # calibration images, or all
  input: float # or uint8: resized RGB pixels, normalised inside the graph
  layout: nhwc # or nchw, for a uint8 input
  output: raw # or answers: the decoding is in the graph
  target: portable # or x86-vnni, arm64, openvino, tensorrt, accelerator, litert, micro, qnn
  machine: null # a file from `octavo machine`, to plan for that CPU
  search: false # look for the fastest file that keeps the gate's accuracy limits
  max_error: null # a budget for mixed precision: flips, mAP lost, drift or dB
  exclude: [] # node names, globs or operator types to keep in float

# The limits that a file must keep to become champion. A model's own `gate:` overrides single keys.
gate:
  max_drop: 1.0 # points of top-1, mAP, mIoU or CER, where there are labels
  max_flips: 15.0 # percent of answers changed, without labels
  min_agreement: 80.0 # mAP50 against the float model's detections, without labels
  min_mask_agreement: 80.0 # the same for masks
  min_pose_agreement: 80.0 # and for keypoints
  min_miou: 80.0 # against the float model's maps, without labels
  min_cosine: 0.98 # between the two models' embeddings
  max_drift: 1.5 # of landmarks, in percent of the input's width
  max_line_drop: 3.0 # points of a text reader's line accuracy, with labels
  min_line_agreement: 85.0 # percent of a text reader's lines that read as the float model's, without labels
  min_tag_agreement: 85.0 # percent of the tags that both models give
  max_psnr_drop: 0.5 # dB, for a model that gives a picture, with targets
  max_gain_lost: 4.5 # percent of its gain over bicubic, with targets
  min_change_sqnr: 20.0 # dB of its change to the picture over the file's noise, without targets
  min_psnr: 30.0 # dB against the float model's pictures
  min_sqnr: 25.0 # dB, for pictures and generic models
  min_matches: 95.0 # percent of class numbers or rows that match, for generic models
  max_metric_drop: 0.01 # in a metric of your own: `metric: FILE.py:FUNCTION` in a model
  min_speedup: 1.0
  max_size: 0.55 # of the float32 size
  max_file_kb: null # a device's flash; quant.search meets it with 4-bit layers
  max_ram_kb: null # a device's RAM, where the target's tools report that
  min_float: null # the float model's own score; null is three times chance (60 at most), or an mAP of 5

# A list, even of one. The runtime of `quant.target` is judged, and any other is a cross-check. There is also openvino.
runtimes: [onnxruntime, tinygrad]

evaluate:
  samples: all # images scored on the judged runtime, or a number for a seeded sample
  cross_check: 32 # of those, the images that the other runtimes score too

benchmark:
  threads: 1
  batch: 1
  runs: null # timed runs of each file; null suits the count to the model's speed
  host: null # USER@HOST, to time on another machine through ssh

# A source is a folder, an archive, a label list or a URL. `calibration` names separate images to calibrate on.
data:
  cifar10:
    source: https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz
    calibration: null
  imagenet:
    source: https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz
    calibration: null
  digits:
    source: builtin:digits
    calibration: null

# Each entry is a spec. With no entries, write: models: {}
models:
  cifar:
    source: octavo.pytorch.cnn:small_cnn
    train: {epochs: 5, batch_size: 128, learning_rate: 0.003, seed: 0}
    weights: null # your own checkpoint instead of training, such as models/cifar_weights.pth
    task: classify
    preprocess: {size: [32, 32], resize: stretch, mean: 0.5, std: 0.5}
    data: cifar10
  resnet18:
    source: hf://timm/resnet18.a1_in1k
    task: classify
    data: imagenet
  digits:
    source: octavo.pytorch.cnn:small_cnn
    train: {epochs: 4, batch_size: 32, learning_rate: 0.003, seed: 0}
    task: classify
    preprocess: {size: [32, 32], resize: stretch, mean: 0.5, std: 0.5}
    data: digits
