# To add a model or change a recipe, edit params.yaml alone.
#
# `plan` writes one small file for each model and stage, with the parameters, hashes and versions that the stage uses.
# Each stage depends on its own file, so a change reruns only what it touches.
stages:
  plan:
    desc: Check the parameters, hash the inputs, and see which default sources are in reach
    cmd: octavo stage plan
    always_changed: true
    params:
      - params.yaml:
    outs:
      - models/planned

  data:
    foreach: ${models}
    do:
      desc: Split the images into training, calibration and evaluation sets
      cmd: octavo stage data "${key}"
      deps:
        - models/planned/${key}/data.json
      outs:
        - data/built/${key}

  train:
    foreach: ${models}
    do:
      desc: Train the model, if it has `train` and no `weights`
      cmd: octavo stage train "${key}"
      deps:
        - models/planned/${key}/train.json
        - data/built/${key}/train.json
      outs:
        - models/built/${key}/train

  fetch:
    foreach: ${models}
    do:
      desc: Bring the source here as an ONNX file
      cmd: octavo stage fetch "${key}"
      deps:
        - models/planned/${key}/fetch.json
        - models/built/${key}/train
      outs:
        - models/built/${key}/fetch

  export:
    foreach: ${models}
    do:
      desc: Write the checked float model
      cmd: octavo stage export "${key}"
      deps:
        - models/planned/${key}/export.json
        - models/built/${key}/fetch
      outs:
        - models/built/${key}/export

  calibrate:
    foreach: ${models}
    do:
      desc: Gather the statistics of the activations
      cmd: octavo stage calibrate "${key}"
      deps:
        - models/planned/${key}/calibrate.json
        - models/built/${key}/export
        - data/built/${key}/calibration.json
      outs:
        - models/built/${key}/calibrate

  quantize:
    foreach: ${models}
    do:
      desc: Write the quantized model
      cmd: octavo stage quantize "${key}"
      deps:
        - models/planned/${key}/quantize.json
        - models/built/${key}/export
        - models/built/${key}/calibrate
        - data/built/${key}/calibration.json
      outs:
        - models/built/${key}/quantize

  evaluate:
    matrix:
      model: ${models}
      runtime: ${runtimes}
    desc: Score the float and the quantized model
    cmd: octavo stage evaluate "${item.model}" "${item.runtime}"
    deps:
      - models/planned/${item.model}/evaluate-${item.runtime}.json
      - models/built/${item.model}/export
      - models/built/${item.model}/quantize
      - data/built/${item.model}/evaluation.json
    outs:
      - models/built/${item.model}/evaluate-${item.runtime}

  benchmark:
    matrix:
      model: ${models}
      runtime: ${runtimes}
    desc: Time them in turns
    cmd: octavo stage benchmark "${item.model}" "${item.runtime}"
    deps:
      - models/planned/${item.model}/benchmark-${item.runtime}.json
      - models/built/${item.model}/export
      - models/built/${item.model}/quantize
    outs:
      - models/built/${item.model}/benchmark-${item.runtime}

  report:
    desc: Judge each model by its gate, and write the metrics, plots and pages
    cmd: octavo stage report
    deps:
      - models/planned/report.json
      - models/built
      - data/built
    outs:
      - reports/built/results
      - reports/octavo.html
    metrics:
      - metrics.json:
          cache: false
    plots:
      - reports/built/plots
      - reports/built/tradeoff.json:
          template: scatter
          title: Speed-up against size
          x: size_ratio
          y: speedup

  publish:
    desc: Log the results to MLflow and register the files; a repeat adds nothing
    cmd: octavo stage publish
    always_changed: true
    deps:
      - models/planned/report.json
      - reports/built/results
