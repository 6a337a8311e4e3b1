"""A model's first real input, where its data is arrays. No made-up input is sure to run on such a model."""

from pathlib import Path
from typing import Any

import numpy as np

from octavo import runtimes
from octavo.core.arrays import Outputs
from octavo.datasets.arrays import LABELS, UNNAMED, file_and_row
from octavo.datasets.dataset import Dataset
from octavo.datasets.inputs import ArrayInputs
from octavo.datasets.layouts import holds_arrays, open_dataset
from octavo.runtimes.base import Feed, RefusedInput


def arrays_in(source: str | None, base: Path) -> Dataset | None:
    """The data set, if it is arrays. Images are left alone, since the model is checked before any is read."""
    return open_dataset(source, base) if source and holds_arrays(source, base) else None


def first_run(model: Path, arrays: Dataset) -> tuple[Feed, Outputs]:
    """The first sample as the model takes it, and the model's tensors for that."""
    first = arrays.samples[0]
    with runtimes.load(model, threads=1) as runner:
        feed = ArrayInputs(runner.inputs).sample(first, arrays.read(first)).feed
        try:
            results = zip(runner.outputs, runner.run(feed), strict=True)
        except RefusedInput as error:
            raise RefusedInput(f"{first.name}: {error} Check the shapes and values of its arrays.") from None
    return feed, {port.name: x for port, x in results if isinstance(x, np.ndarray)}


def module_example(data: Dataset) -> Any:
    """The first sample as a PyTorch module takes it: one array, or several by name. A row gets its batch axis."""
    first = data.samples[0]
    content = data.read(first)
    assert isinstance(content, dict)
    is_row = file_and_row(first.name)[1] is not None
    inputs = {key: x[None] if is_row and x.ndim else x for key, x in content.items() if key != LABELS}
    return inputs.get(UNNAMED, inputs)
