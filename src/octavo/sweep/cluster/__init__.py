"""A sweep on a Ray cluster: workers calibrate, quantize and score, and the driver times and publishes."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from octavo.core.errors import OctavoError
from octavo.jobs.publish import check_store
from octavo.sweep.grid import Combination
from octavo.sweep.pareto import Trial


def run(address: str, root: Path, combinations: Sequence[Combination]) -> list[Trial]:
    """The trials that ended well. One that fails is named, and the rest go on."""
    if find_spec("ray") is None:
        raise OctavoError('--ray needs Ray, which is not installed. In Octavo\'s folder, run: pip install ".[ray]"')
    from octavo.sweep.cluster.connection import connected
    from octavo.sweep.cluster.driver import sweep

    check_store(root)
    with connected(address):
        return sweep(root, combinations)
