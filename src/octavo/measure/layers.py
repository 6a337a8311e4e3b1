"""What the quantizer tells of each layer."""

from octavo.config.spec import Frozen


class Layer(Frozen):
    """A layer with weights. `loss` is its estimated share, from 0 to 1, of the error at the model's outputs.

    `name` is the node's in the float file, so that `quant.exclude` finds it. `narrow` names the format of its
    weights where that is narrower than the others'.
    """

    name: str
    op: str
    quantized: bool
    loss: float
    narrow: str | None = None
