"""Small detectors with random weights, each ending as its family's exporter ends it."""

import numpy as np

from tests.quantizer.nets import Net

SIDE, CLASSES = 64, 5
NEAR = np.tile(-np.arange(16.0), 4)  # a bias for the bins of a box, which keeps it smaller than the image
ANCHORS = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]


def levels(batch):
    net = Net(size=SIDE, batch=batch)
    x, found = net.conv(net.conv(net.input, 16, stride=2, then="Relu"), 32, stride=2, then="Relu"), {}
    for stride in 8, 16, 32:
        found[stride] = x = net.conv(x, 64, stride=2, then="Relu")
    return net, found


def head(net, x, outputs, bias=0.0):
    """With a low `bias`, few cells hold an object."""
    weight = net.random.normal(0, 1.5 * net.channels[x] ** -0.5, (outputs, net.channels[x], 1, 1))
    return net.op("Conv", x, weight, np.zeros(outputs) + bias, channels=outputs)


def cells(stride):
    return np.indices((SIDE // stride,) * 2)[::-1].astype(float)


def part(net, x, start, end, axis):
    return net.op("Slice", x, [start], [end], [axis])


def yolov5(batch=1, bias=-4.0):
    (net, found), tables = levels(batch), []
    for (stride, x), anchors in zip(found.items(), ANCHORS, strict=True):
        side, width = SIDE // stride, 5 + CLASSES
        y = net.op(
            "Reshape", head(net, x, 3 * width, np.tile(bias * (np.arange(width) == 4), 3)), [-1, 3, width, side, side]
        )
        y = net.op("Sigmoid", net.op("Transpose", y, perm=[0, 1, 3, 4, 2]))
        centres = net.op("Add", net.op("Mul", part(net, y, 0, 2, 4), 2.0), cells(stride).transpose(1, 2, 0) - 0.5)
        growth = net.op("Pow", net.op("Mul", part(net, y, 2, 4, 4), 2.0), 2.0)
        sizes = net.op("Mul", growth, np.reshape(anchors, (3, 1, 1, 2)).astype(float))
        rows = net.op("Concat", net.op("Mul", centres, float(stride)), sizes, part(net, y, 4, width, 4), axis=4)
        tables.append(net.op("Reshape", rows, [0, -1, width]))
    return net, net.model(net.op("Concat", *tables, axis=1))


def yolox(batch=1, bias=-4.0):
    (net, found), tables = levels(batch), []
    for x in found.values():
        scores = net.op("Sigmoid", head(net, x, 1, bias)), net.op("Sigmoid", head(net, x, CLASSES))
        tables.append(net.op("Reshape", net.op("Concat", head(net, x, 4), *scores, axis=1), [0, 5 + CLASSES, -1]))
    return net, net.model(net.op("Transpose", net.op("Concat", *tables, axis=2), perm=[0, 2, 1]))


def yolov8(batch=1, bias=-4.0, extras=0):
    """`extras` are further numbers in each row, as keypoints or the coefficients of masks are."""
    (net, found), tables = levels(batch), []
    for stride, x in found.items():
        bins = net.op("Transpose", net.op("Reshape", head(net, x, 64, NEAR), [0, 4, 16, -1]), perm=[0, 2, 1, 3])
        reach = net.op("Conv", net.op("Softmax", bins, axis=1), np.arange(16.0).reshape(1, 16, 1, 1))
        before, after = (part(net, net.op("Reshape", reach, [0, 4, -1]), at, at + 2, 1) for at in (0, 2))
        centres = net.op("Add", net.op("Mul", net.op("Sub", after, before), 0.5), cells(stride).reshape(2, -1) + 0.5)
        boxes = net.op("Mul", net.op("Concat", centres, net.op("Add", before, after), axis=1), float(stride))
        scores = net.op("Reshape", net.op("Sigmoid", head(net, x, CLASSES, bias)), [0, CLASSES, -1])
        more = [net.op("Reshape", head(net, x, extras), [0, extras, -1])] if extras else []
        tables.append(net.op("Concat", boxes, scores, *more, axis=1))
    return net, net.model(net.op("Concat", *tables, axis=2))


def queries(batch=1, bias=-4.0):
    """As DETR's: a box and logits for each of 64 queries."""
    net, found = levels(batch)

    def rows(outputs, bias):
        return net.op(
            "Transpose", net.op("Reshape", head(net, found[8], outputs, bias), [0, outputs, -1]), perm=[0, 2, 1]
        )

    return net, net.model(rows(CLASSES, bias / 2), net.op("Sigmoid", rows(4, 0.0)))
