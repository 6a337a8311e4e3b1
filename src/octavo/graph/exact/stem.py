"""Gives a first convolution the multiple of four input channels that the integer kernel needs."""

import numpy as np
import onnx_ir as ir

from octavo.graph.exact.convolution import Conv, Window
from octavo.graph.exact.edit import insert, operand
from octavo.graph.exact.trace import dims, fixed_shape

WIDEST_PADDED_KERNEL = 5  # beyond it, the generic kernel beats multiplying zeros


def is_stem(conv: Conv) -> bool:
    return conv.dense and conv.weight.shape[1] < 4


def blocked_window(conv: Conv) -> Window | None:
    """The window of the same convolution over 2×2 blocks of pixels, where its stride of 2 allows one."""
    window, sizes = conv.window, fixed_shape(operand(conv.node))
    if sizes is None or window.strides != (2, 2) or window.dilations != (1, 1) or sizes[2] % 2 or sizes[3] % 2:
        return None
    first = [(pad + 1) // 2 for pad in window.pads[:2]]
    kernel = [(k + pad % 2 + 1) // 2 for k, pad in zip(window.kernel, window.pads, strict=False)]
    spans = zip(dims(conv.node.outputs[0])[2:], kernel, first, sizes[2:], strict=True)
    last = [out - 1 + k - pad - size // 2 for out, k, pad, size in spans]
    return Window(tuple(kernel), (1, 1), (1, 1), (*first, *last)) if min(last) >= 0 else None


def widen_stem(conv: Conv) -> list[ir.Node]:
    """Rewrites by space-to-depth, else by adding channels of zeros. Returns the nodes that it added."""
    node, source = conv.node, operand(conv.node)
    outputs, channels, *kernel = conv.weight.shape
    if blocked := blocked_window(conv):
        height, width = dims(source)[2:]
        # Whole rows are parted first, so that only one transpose moves single bytes. SpaceToDepth is far slower.
        moves = [insert(node, "Reshape", [source, np.array([-1, height // 2, 2, width])])]
        moves.append(insert(node, "Transpose", [moves[-1]], perm=[0, 2, 1, 3]))
        moves.append(insert(node, "Reshape", [moves[-1], np.array([-1, 2 * channels, height // 2, width])]))
        moves.append(insert(node, "Transpose", [moves[-1]], perm=[0, 2, 3, 1]))
        moves.append(insert(node, "Reshape", [moves[-1], np.array([-1, height // 2, width // 2, 4 * channels])]))
        moves.append(insert(node, "Transpose", [moves[-1]], perm=[0, 3, 1, 2]))
        (rows, columns), (top, left) = blocked.kernel, (pad % 2 for pad in conv.window.pads[:2])
        weight = np.zeros((outputs, channels, 2 * rows, 2 * columns), np.float32)
        weight[:, :, top : top + kernel[0], left : left + kernel[1]] = conv.weight
        weight = weight.reshape(outputs, channels, rows, 2, columns, 2).transpose(0, 5, 1, 3, 2, 4)
        conv.update(weight.reshape(outputs, 4 * channels, rows, columns), conv.bias)
        blocked.write(node)
    elif max(kernel) <= WIDEST_PADDED_KERNEL:
        moves = [insert(node, "Pad", [source, np.array([0, 0, 0, 0, 0, 4 - channels, 0, 0])])]
        conv.update(np.pad(conv.weight, ((0, 0), (0, 4 - channels), (0, 0), (0, 0))), conv.bias)
    else:
        return []
    node.replace_input_with(0, moves[-1])
    return [mover for value in moves if (mover := value.producer())]
