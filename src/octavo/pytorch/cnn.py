"""The small CNN of the CIFAR-10 and digits models."""

from collections import OrderedDict

from torch import nn


def small_cnn(classes: int = 10, channels: int = 3, width: int = 32) -> nn.Module:
    """Four blocks of a dense 3x3 convolution, for images from 8x8 up: 13 million multiply-adds at 32x32.

    With `width` a multiple of 16, every layer after the first suits ONNX Runtime's fastest integer kernel.
    """
    return nn.Sequential(
        OrderedDict(
            block1=_block(channels, width, nn.MaxPool2d(2)),
            block2=_block(width, 2 * width, nn.MaxPool2d(2)),
            block3=_block(2 * width, 4 * width, nn.MaxPool2d(2)),
            block4=_block(4 * width, 4 * width, nn.AdaptiveAvgPool2d(1)),
            flatten=nn.Flatten(),
            classifier=nn.Linear(4 * width, classes),
        )
    )


def _block(inputs: int, outputs: int, pool: nn.Module) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs), relu=nn.ReLU(inplace=True), pool=pool))
