"""The scores of the files that may have little or no float: wholly int8, with 16 bits, and for TensorRT.

python -m benchmarks.integers --case SPEC CALIBRATION EVALUATION [--case ...]
"""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from benchmarks.cases import ORT, Case, parser, score, table
from octavo.graph.exact.edit import constant, made_by, operand
from octavo.graph.exact.trace import dims, trace
from octavo.runtimes import load
from octavo.runtimes.feeds import random_feed

RECIPES = {
    "int8": {"target": "accelerator"},
    "int16": {"target": "accelerator", "int16": True},
    "tensorrt": {"target": "tensorrt"},
}


def int8_share(path: Path) -> float:
    """Of the convolutions' multiply-adds, those that read 8-bit integers."""
    model = ir.load(path)
    with load(path) as runner:
        trace(model, [random_feed(runner.inputs)])
    work = {True: 0, False: 0}
    for node in (node for node in model.graph if node.op_type == "Conv"):
        pair = made_by(operand(node), "DequantizeLinear")
        in_8_bits = pair is not None and constant(pair, 2).itemsize == 1
        work[in_8_bits] += int(np.prod(dims(node.outputs[0])) * np.prod(dims(operand(node, 1))[1:]))
    return work[True] / sum(work.values())


def main() -> None:
    arguments, rows = parser(__doc__).parse_args(), []
    for given in arguments.case:
        case = Case.open(*given, arguments.work)
        paths = {name: case.quantized(name, **recipe) for name, recipe in RECIPES.items()}
        scores = case.scores({name: (path, ORT) for name, path in paths.items()}, arguments.limit)
        cells = [f"{score(scores[name])[1]} ({int8_share(path):.0%})" for name, path in paths.items()]
        rows.append([case.name, score(scores["int8"])[0], *cells])
    print(table(["model", "score", *RECIPES], rows))


if __name__ == "__main__":
    main()
