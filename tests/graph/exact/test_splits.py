import onnx_ir as ir
import pytest

from octavo.graph import exact
from octavo.graph.exact.splits import fold_splits
from tests.quantizer.graphs import several
from tests.quantizer.nets import Net, as_feeds, decibels, run, swish

ACTIVATIONS = {"none": lambda net, x: x, "relu": lambda net, x: net.op("Relu", x), "swish": swish}


def operators(activation, widths=(16, 32), also_whole=False):
    net = Net()
    whole = ACTIVATIONS[activation](net, net.conv(net.input, sum(widths)))
    first, second = several(net, "Split", [whole, list(widths)], 2, widths[0], axis=1)
    source = net.model(net.conv(first, 4), second, *([whole] if also_whole else []))
    model, notes = exact.rewrite(ir.from_proto(source), as_feeds(images := net.images(2)), [fold_splits])
    pairs = zip(run(source, images), run(ir.to_proto(model), images), strict=True)
    assert not notes and all(decibels(*pair) > 100 for pair in pairs)
    return [node.op_type for node in model.graph]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_part_gets_a_convolution_of_its_own(activation):
    found = operators(activation)
    assert "Split" not in found and found.count("Conv") == 3


def test_a_split_stays_where_a_part_is_narrow_or_the_whole_is_needed_too():
    assert "Split" in operators("swish", widths=(8, 24)) and "Split" in operators("swish", also_whole=True)
