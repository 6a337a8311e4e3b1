"""Each channel's gain: the error in the model's answers that noise of variance 1 in that channel causes.

Small noise moves the outputs by its product with the gradient. So the mean square of the gradient, taken along the
random directions of `objective.py`, is that error, and one backward pass gives it for every tensor at once.
"""

import numpy as np
import onnx_ir as ir

from octavo.config.spec import Spec
from octavo.core.parallel import in_parallel
from octavo.core.progress import track
from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import session
from octavo.quantizer.calibration.gradients import Backward, as_tensor
from octavo.quantizer.calibration.objective import directions
from octavo.quantizer.network.layers import by_channel, channel_axis, channels
from octavo.quantizer.network.rewritten import Network

FEWEST_SAMPLES, MOST_SAMPLES = 8, 32
WORK = 2e11  # the multiply-adds that the backward passes may take, between those limits
WORK_AN_ACTIVATION = 300  # handling one value in NumPy costs about as much as this many multiply-adds


def measure_gains(network: Network, spec: Spec, values: list[ir.Value]) -> dict[ir.Value, Array]:
    graph = network.model.graph
    layers = [step.layer for step in network.steps if step.layer]
    work = sum((layer.matrix.size + WORK_AN_ACTIVATION * layer.bias.size) * layer.positions for layer in layers)
    feeds = network.feeds.at_most(int(np.clip(WORK / max(work, 1), FEWEST_SAMPLES, MOST_SAMPLES)))
    everything = [*graph.inputs, *(value for node in graph for value in node.outputs if value.name)]
    names = [str(value.name) for value in everything]
    runner, backward = session(ir.to_proto(network.model), names), Backward(network.model)

    # A clipped value carries no noise, so a ReLU's output takes the gradient of the ReLU's input.
    unbounded = {step.output: step.unbounded_output for step in network.steps if step.calibrated}
    takers: dict[ir.Value, list[ir.Value]] = {}
    for value in values:
        takers.setdefault(unbounded.get(value, value), []).append(value)

    def one_sample(index: int) -> dict[ir.Value, Array]:
        random = np.random.default_rng(index)
        tensors = dict(zip(everything, map(as_tensor, runner.run(names, feeds[index])), strict=True))
        found = {}
        with np.errstate(all="ignore"):
            for source, gradient in backward.run(tensors, directions(spec, graph, tensors, random), random):
                for value in takers.get(source, ()):
                    rows = by_channel(gradient, channel_axis(value))
                    found[value] = np.einsum("cp,cp->c", rows, rows)
        return found

    gains = {value: np.zeros(channels(value)) for value in values}
    for found in track(in_parallel(one_sample, range(len(feeds))), "Ranking layers", len(feeds)):
        for value, gain in found.items():
            gains[value] += np.where(np.isfinite(gain), gain, 0) / len(feeds)
    return gains
