"""What counts as error for each task, as random directions in the outputs.

The mean square of a change along these directions is the task's relative error, so one backward pass from them
estimates every tensor's share of it (Hutchinson, 1989).
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from octavo.config.spec import TaskName
from octavo.graph.exact.edit import Array, made_by, operand
from octavo.graph.exact.trace import is_float

RIVALS = 5  # the classes that could take the answer
CONFIDENT = 0.1  # detections under this score hardly count


def directions(
    task: TaskName | None, graph: ir.Graph, tensors: Mapping[ir.Value, Array], random: np.random.Generator
) -> dict[ir.Value, Array]:
    outputs = [value for value in graph.outputs if is_float(value) and value in tensors and tensors[value].size]
    if task == "classify" and outputs and tensors[logits := _logits(outputs[0])][0].size > 1:
        return {logits: _between_rivals(tensors[logits], random)}
    if task == "detect" and len(outputs) == 1 and _is_table_of_boxes(table := tensors[outputs[0]]):
        return {outputs[0]: _on_detections(table, random)}
    return {value: _anywhere(tensors[value], random) for value in outputs}


def _logits(output: ir.Value) -> ir.Value:
    while node := made_by(output, "Softmax", "LogSoftmax", "Reshape", "Flatten", "Squeeze", "Identity"):
        output = operand(node)
    return output


def _signs(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    return random.integers(0, 2, shape, np.int8).astype(np.float32) * 2 - 1


def _anywhere(x: Array, random: np.random.Generator) -> Array:
    """Noise over signal."""
    return np.asarray(_signs(x.shape, random) / np.float32(max(x.std(), 1e-12) * np.sqrt(x.size)))


def _between_rivals(logits: Array, random: np.random.Generator) -> Array:
    """The gaps between the leading classes, over the spread of all."""
    rows = logits.reshape(len(logits), -1)
    leaders = np.argsort(-rows, axis=1, kind="stable")[:, :RIVALS]
    weights = random.standard_normal(leaders.shape, np.float32)
    weights -= weights.mean(axis=1, keepdims=True)
    weights /= np.linalg.norm(weights) * np.maximum(rows.std(axis=1, keepdims=True), 1e-12)
    direction = np.zeros_like(rows)
    np.put_along_axis(direction, leaders, weights, axis=1)
    return direction.reshape(logits.shape)


def _is_table_of_boxes(x: Array) -> bool:
    if x.ndim != 3 or min(x.shape[1:]) < 5:
        return False
    scores = x[:, :, 4:] if x.shape[1] > x.shape[2] else x[:, 4:]
    return bool(scores.min() >= 0 and scores.max() <= 1)


def _on_detections(table: Array, random: np.random.Generator) -> Array:
    """Boxes' shifts over their size, and their scores. Rows have an objectness unless they come last, as in YOLOv8."""
    rows_last = table.shape[1] < table.shape[2]
    rows = table.swapaxes(1, 2) if rows_last else table
    first_class = 4 if rows_last or rows.shape[2] == 5 else 5
    best = first_class + rows[..., first_class:].argmax(axis=2, keepdims=True)
    confidence = np.take_along_axis(rows, best, axis=2) * (rows[..., 4:5] if first_class == 5 else 1)
    weights = np.zeros_like(rows)
    np.put_along_axis(weights, best, 1, axis=2)
    weights[..., :first_class] = 1
    if rows[..., :2].max() > 32:  # pixels, rather than offsets and logarithms on a grid
        weights[..., :4] /= np.tile(np.maximum(rows[..., 2:4], 1), 2)
    else:
        weights[..., :2] /= np.exp(rows[..., 2:4].clip(0, 10))
    share = confidence * (confidence >= min(CONFIDENT, confidence.max()))
    direction = weights * _signs(rows.shape, random) * np.sqrt(share / max(share.sum(), 1e-12))
    return np.asarray(direction.swapaxes(1, 2) if rows_last else direction)
