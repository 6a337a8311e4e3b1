"""Small seeded networks, wide enough that the planner puts most of their layers in integers."""

import numpy as np

from tests.quantizer.nets import Net, swish


def stem(net, channels=32):
    return net.conv(net.input, channels, stride=2, then="Relu")


def plain(net):
    x = net.op("MaxPool", net.conv(stem(net), 64, then="Relu"), kernel_shape=[2, 2], strides=[2, 2])
    return net.classifier(net.conv(x, 64, then="Relu"))


def residual(net):
    x = stem(net, 48)
    for _ in range(2):
        x = net.op("Relu", net.op("Add", x, net.conv(net.conv(x, 48, then="Relu"), 48)))
    return net.classifier(x)


def inverted(net):
    x = net.conv(stem(net), 40, 1)
    for _ in range(2):
        y = net.conv(net.conv(x, 200, 1, then="Relu6", spread=1), 200, groups=200, then="Relu6")
        x = net.op("Add", x, net.conv(y, 40, 1))
    return net.classifier(net.conv(x, 128, 1, then="Relu6"))


def silu(net):
    x = swish(net, net.conv(stem(net), 64, spread=1))
    return net.conv(swish(net, net.conv(x, 64)), 12, 1)


def excited(net):
    x = swish(net, net.conv(stem(net), 64), "HardSigmoid")
    squeezed = net.conv(net.op("GlobalAveragePool", x), 16, 1, then="Relu")
    x = net.op("Mul", x, net.conv(squeezed, 64, 1, then="HardSigmoid"))
    return net.classifier(net.conv(x, 64, then="Relu"))


def fire(net):
    x = stem(net)
    for _ in range(2):
        x = net.conv(x, 24, 1, then="Relu")
        x = net.op("Concat", net.conv(x, 48, 1, then="Relu"), net.conv(x, 48, then="Relu"), axis=1)
    return net.classifier(x)


def pyramid(net):
    fine = net.conv(stem(net), 48, then="LeakyRelu")
    coarse = net.op("Resize", net.conv(fine, 64, stride=2, then="LeakyRelu"), "", [1.0, 1, 2, 2])
    return net.conv(net.conv(net.op("Concat", fine, coarse, axis=1), 48, then="LeakyRelu"), 18, 1)


def upscaler(net):
    x = net.conv(net.conv(net.conv(net.input, 32, 5, then="Relu"), 32, then="Relu"), 12)
    return net.op("DepthToSpace", x, blocksize=2, mode="CRD")


def grouped(net):
    x = net.conv(net.conv(stem(net), 64, then="Relu"), 64, groups=2, then="Relu")
    return net.classifier(net.conv(net.conv(x, 128, groups=64, then="Relu"), 64, 1, then="Relu"))


def focus(net):
    x = net.conv(net.op("SpaceToDepth", net.input, blocksize=2, channels=12), 48, then="Relu")
    x = net.conv(x, 48, then="Relu")
    pools = [net.op("MaxPool", x, kernel_shape=[side] * 2, pads=[side // 2] * 4) for side in (3, 5)]
    return net.conv(net.conv(net.op("Concat", x, *pools, axis=1), 48, then="Relu"), 8, 1)


def padded(net):
    x = net.conv(net.op("Pad", stem(net), [0, 0, 0, 0, 0, 0, 1, 1]), 60, stride=2, pad=0, then="Relu")
    x = net.op("AveragePool", net.conv(x, 60, then="Relu"), kernel_shape=[2, 2], strides=[2, 2])
    return net.classifier(net.conv(x, 60, auto_pad="SAME_UPPER", then="Relu"))


def transformer(net):
    def linear(x, inputs, outputs):
        product = net.op("MatMul", x, net.random.normal(0, inputs**-0.5, (inputs, outputs)))
        return net.op("Add", product, net.random.normal(0, 0.1, outputs))

    x = net.op(
        "Transpose", net.op("Reshape", net.conv(net.input, 192, 4, stride=4, pad=0), [0, 192, -1]), perm=[0, 2, 1]
    )
    y = net.op("LayerNormalization", x, 10 ** net.random.uniform(-1, 1, 192), np.zeros(192))
    return linear(net.op("Add", x, linear(net.op("Gelu", linear(y, 192, 768)), 768, 192)), 192, 16)


def resnet(net):
    """Bottleneck blocks whose sums lie mostly below zero, so that activations are sparse."""
    x = net.op("MaxPool", stem(net, 64), kernel_shape=[2, 2], strides=[2, 2])
    for _ in range(4):
        y = net.conv(net.conv(net.conv(x, 32, 1, then="Relu"), 32, then="Relu"), 64, 1)
        x = net.op("Relu", net.op("Add", x, net.op("Sub", y, net.random.uniform(0, 1.2, (1, 64, 1, 1)))))
    return net.classifier(x)


def efficientnet(net):
    """Swishes over channels that differ widely in range, which one scale for a tensor serves badly."""
    x = swish(net, net.conv(net.input, 32, stride=2, spread=1))
    for _ in range(2):
        y = swish(net, net.conv(swish(net, net.conv(x, 128, 1, spread=1.5)), 128, groups=128))
        gate = net.conv(swish(net, net.conv(net.op("GlobalAveragePool", y), 16, 1)), 128, 1, then="Sigmoid")
        x = net.op("Add", x, net.conv(net.op("Mul", y, gate), 32, 1))
    return net.classifier(swish(net, net.conv(x, 128, 1), "HardSigmoid"))


NETS = {
    build.__name__: build
    for build in (
        *(plain, residual, inverted, silu, excited, fire),
        *(pyramid, upscaler, grouped, focus, padded, transformer),
        *(resnet, efficientnet),
    )
}


def seeded(name):
    """The network's builder, which also makes its images, and its model."""
    net = Net(size=32, opset=20)
    return net, net.model(NETS[name](net))
