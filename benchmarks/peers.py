"""NNCF, which comes with the `benchmarks` extra."""

from pathlib import Path

import onnx

from benchmarks.cases import Case
from octavo.jobs.calibrate import model_inputs


def nncf_file(case: Case) -> Path:
    """With the settings that NNCF advises for the model. ONNX Runtime's kernels need its unsigned activations."""
    import nncf

    if not (out := case.folder / "nncf.onnx").exists():
        model, feeds = onnx.load(case.reference), model_inputs(case.reference, case.spec, case.sets.calibration)
        attends = {"LayerNormalization", "Softmax"} <= {node.op_type for node in model.graph.node}
        advised = {"model_type": nncf.ModelType.TRANSFORMER} if attends else {"preset": nncf.QuantizationPreset.MIXED}
        data = nncf.Dataset(range(len(feeds)), lambda index: dict(feeds[index]))
        onnx.save(nncf.quantize(model, data, subset_size=len(feeds), **advised), out)
    return out
