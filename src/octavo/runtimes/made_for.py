"""The target that a file was made for, and the warning where this CPU would give other answers than that one."""

import json
import logging
from collections.abc import Mapping
from functools import cache

from octavo import targets
from octavo.config.spec import Quant
from octavo.core.errors import OctavoError
from octavo.runtimes.machine import Machine
from octavo.targets import Target

log = logging.getLogger(__name__)


def made_for(properties: Mapping[str, str]) -> Target:
    """The target that the recipe in a file's metadata names."""
    try:
        recipe = json.loads(properties["octavo"])["recipe"]
        return targets.target_of(Quant(engine=recipe["engine"], target=recipe["target"]))
    except (KeyError, TypeError, ValueError, OctavoError):
        # A float file or another tool's has no recipe. Damaged metadata is reported where the model is resolved.
        return targets.DEFAULT


def warn_of_saturation(name: str, target: Target, here: Machine) -> None:
    if target.exact_sums and target.runs_on_cpu and here.saturates and not target.stands_for(here.cpu_class):
        _warn_once(name, target.name, here.cpu_class)


@cache
def _warn_once(name: str, target: str, cpu_class: str) -> None:
    log.warning(
        "%s was made for %s, and this CPU is %s: its sums can saturate here, which gives other programs wrong answers. "
        "Octavo scores it with exact sums, as its target would. Quantize with quant.target=%s for this machine.",
        name,
        target,
        cpu_class,
        targets.DEFAULT.name,
    )
