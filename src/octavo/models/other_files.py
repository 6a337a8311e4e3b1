"""What a file that isn't ONNX shows of itself. Its graph is not Octavo's to change, so one run has to tell."""

from pathlib import Path

import numpy as np

from octavo import runtimes
from octavo.config.spec import Spec
from octavo.core.arrays import Outputs
from octavo.core.errors import OctavoError
from octavo.graph.adapt import Facts
from octavo.runtimes.base import is_channels_last
from octavo.runtimes.feeds import ARRAYS_REMEDY, describe, random_feed


def trial_run(path: Path, spec: Spec) -> tuple[Facts, Outputs]:
    if key := next((key for key in ("outputs", "shapes", "opset") if getattr(spec, key)), None):
        raise OctavoError(f"{key}: only an ONNX model can be changed so, and this is a {path.suffix} file. Remove it.")
    with runtimes.load(path, threads=1) as runner:
        ports, names = runner.inputs, tuple(port.name for port in runner.outputs)
        if len(ports) != 1 or len(ports[0].shape) != 4:
            listed = ", ".join(f'"{port.name}" of {describe(port.shape)}' for port in ports)
            return Facts(fault=f"images need a model with one input of four axes, not {listed}. {ARRAYS_REMEDY}"), {}
        trial = dict(zip(names, runner.run(feed := random_feed(ports)), strict=True))
    (x,) = feed.values()
    batch, channels, height, width = (x.transpose(0, 3, 1, 2) if is_channels_last(x.shape) else x).shape
    image = Facts(takes_image=True, channels=channels, pixels=x.dtype == np.uint8, sides=(height, width), batch=batch)
    return image.model_copy(update={"outputs": names}), trial
