"""Folds constant scales, shifts and normalisation into the convolution beside them."""

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import Array, absorb, attribute, constant, insert, nodes_of, only_user, replace, variables
from octavo.graph.exact.gelu import ends_gelu
from octavo.graph.exact.trace import dims, is_float
from octavo.graph.walk import array

AFFINE = ("Mul", "Div", "Add", "Sub", "BatchNormalization")


def fold_affine(graph: ir.Graph) -> bool:
    """A normalisation that has no neighbour to take it becomes a depthwise convolution, which has integer kernels."""
    found = {node: terms for node in nodes_of(graph, *AFFINE) if (terms := affine_terms(node)) and not ends_gelu(node)}
    left = [node for node, terms in found.items() if not _into_producer(node, *terms)]
    left = [node for node in reversed(left) if not _into_consumer(node, *found[node])]
    norms = [node for node in left if node.op_type == "BatchNormalization"]
    for node in norms:
        scale, shift = (term.astype(np.float32) for term in found[node])
        inputs: list[ir.Value | Array] = [*variables(node), scale.reshape(-1, 1, 1, 1), shift]
        replace(node.outputs[0], insert(node, "Conv", inputs, group=len(scale), kernel_shape=[1, 1]))
    return len(left) < len(found) or bool(norms)


def affine_terms(node: ir.Node) -> tuple[Array, Array] | None:
    """The node as `scale * x + shift`, with one number a channel."""
    sources, shape = variables(node), dims(node.outputs[0])
    if len(sources) != 1 or len(shape) != 4 or dims(sources[0]) != shape or not is_float(sources[0]):
        return None
    ones = np.ones(shape[1])
    if node.op_type == "BatchNormalization":
        gamma, beta, mean, variance = (np.float64(constant(node, index)) for index in range(1, 5))
        scale = ones * gamma / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return scale, beta - mean * scale
    first = node.inputs[0] is sources[0]
    number = array(node.inputs[int(first)])
    if number is None or (1,) * (4 - number.ndim) + number.shape not in ((1, 1, 1, 1), (1, shape[1], 1, 1)):
        return None
    number = ones * number.ravel()
    if node.op_type == "Div":
        return (1 / number, 0 * ones) if first and number.all() else None
    if node.op_type == "Sub":
        return (ones, -number) if first else (-ones, number)
    return (number, 0 * ones) if node.op_type == "Mul" else (ones, number)


def _into_producer(node: ir.Node, scale: Array, shift: Array) -> bool:
    (source,) = variables(node)
    conv = Conv.of(source.producer())
    if conv is None or only_user(source) is not node or node.outputs[0].is_graph_output():
        return False
    conv.update(conv.weight * scale.reshape(-1, 1, 1, 1), conv.bias * scale + shift)
    absorb(conv.node, node)
    replace(node.outputs[0], source)
    return True


def _into_consumer(node: ir.Node, scale: Array, shift: Array) -> bool:
    conv = Conv.of(only_user(node.outputs[0]))
    if conv is None or (shift.any() and (conv.pads_vary or any(conv.window.pads))):
        return False  # the padding's zeros would be shifted too

    def spread(terms: Array) -> Array:
        return np.repeat(terms.reshape(conv.groups, -1), len(conv.weight) // conv.groups, axis=0)[..., None, None]

    conv.update(conv.weight * spread(scale), conv.bias + (conv.weight * spread(shift)).sum(axis=(1, 2, 3)))
    absorb(conv.node, node)
    replace(node.outputs[0], variables(node)[0])
    return True
