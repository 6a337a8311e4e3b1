"""The small CNN of the CIFAR-10 and digits models."""

from collections import OrderedDict

from torch import nn


def small_cnn(classes: int = 10, channels: int = 3, width: int = 16) -> nn.Module:
    """Four blocks of a dense 3x3 convolution, for images from 8x8 up: 10 million multiply-adds at 32x32.

    With `width` a multiple of 16, every layer after the first suits ONNX Runtime's fastest integer kernel. The
    first is narrow, since at full resolution it costs much training time and gains little from int8.
    """
    return nn.Sequential(
        OrderedDict(
            block1=_block(channels, width, nn.MaxPool2d(2)),
            block2=_block(width, 4 * width, nn.MaxPool2d(2)),
            block3=_block(4 * width, 8 * width, nn.MaxPool2d(2)),
            block4=_block(8 * width, 8 * width, nn.AdaptiveAvgPool2d(1)),
            flatten=nn.Flatten(),
            classifier=nn.Linear(8 * width, classes),
        )
    )


def _block(inputs: int, outputs: int, pool: nn.Module) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs), relu=nn.ReLU(inplace=True), pool=pool))
