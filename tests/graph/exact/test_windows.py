import onnx_ir as ir
import pytest

from octavo.graph import exact
from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.windows import MOST_DEPTHWISE_TAPS, split_large_windows
from tests.quantizer.nets import Net, as_feeds, decibels, run


def split(kernel, **window):
    net = Net(channels=4, size=23)
    source, images = net.model(net.conv(net.input, 4, kernel, groups=4, **window)), net.images(2)
    model, notes = exact.rewrite(ir.from_proto(source), as_feeds(images), [split_large_windows])
    assert not notes and decibels(run(source, images)[0], run(ir.to_proto(model), images)[0]) > 100
    return [conv.window.taps for node in model.graph if (conv := Conv.of(node))]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernel", [6, 7, 9, 11])
def test_a_large_window_becomes_small_ones_with_the_same_taps(kernel, stride):
    taps = split(kernel, stride=stride)
    assert max(taps) <= MOST_DEPTHWISE_TAPS and sum(taps) == kernel**2


def test_a_small_window_stays_and_so_does_one_whose_input_would_need_cropping():
    assert (split(5), split(7, pad=0)) == ([25], [49])
