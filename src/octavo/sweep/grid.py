"""A grid of settings, spelt and applied as `dvc exp run -S` does."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from dvc.exceptions import DvcException
from dvc.utils.hydra import apply_overrides, get_hydra_sweeps
from hydra.errors import HydraException

from octavo.config.params import FILE, Params
from octavo.config.reading import read_yaml
from octavo.core.errors import OctavoError
from octavo.models.schema import parse_params, read_params
from octavo.pipeline.stages.plan import check
from octavo.sources.urls import scrub

log = logging.getLogger(__name__)

EXAMPLE = "-S quant.per_channel=true,false -S quant.calibration=auto,minmax"


@dataclass(frozen=True)
class Combination:
    """One combination, as `key=value` settings, and the parameters that they give."""

    settings: tuple[str, ...]
    params: Params

    @property
    def shown(self) -> tuple[str, ...]:
        return tuple(map(scrub, self.settings))


def combinations(root: Path, grid: Sequence[str]) -> list[Combination]:
    """Each combination that can be carried out. An unknown key or a wrong value refuses the whole grid."""
    if not read_params(root / FILE).models:
        raise OctavoError("there is no model to sweep. Add one with: octavo add NAME MODEL --data PATH")
    found, refused = [], []
    for settings in _expand(grid):
        params = _applied(root, settings)
        try:
            check(params)
        except OctavoError as error:
            refused.append(f"{scrub(' '.join(settings))}: {error}")
        else:
            found.append(Combination(settings, params))
    if not found:
        raise OctavoError(f"no combination can run. {refused[0]}")
    for reason in refused:
        log.warning("Leaving out %s", reason)
    return found


def overrides(settings: Sequence[str]) -> list[str]:
    """Two pluses set a key whether or not params.yaml lists it."""
    return [f"++{setting}" for setting in settings]


def _expand(grid: Sequence[str]) -> list[tuple[str, ...]]:
    keys = [axis.lstrip("+").partition("=")[0] for axis in grid]
    if not grid or any("=" not in axis for axis in grid):
        raise OctavoError(f"expected keys with the values to try, such as: octavo sweep {EXAMPLE}")
    if twice := next((key for key in keys if keys.count(key) > 1), None):
        raise OctavoError(f"-S {twice} is given twice. Give its values together: -S {twice}=A,B")
    try:
        swept = get_hydra_sweeps({FILE: [axis.lstrip("+") for axis in grid]})
    except (HydraException, DvcException) as error:
        raise OctavoError(
            f"could not read the grid: {str(error).splitlines()[0]}. Separate values with commas, and give one that "
            "holds an accent or = inner quotes: -S \"key='a','b'\""
        ) from None
    return list(dict.fromkeys(tuple(combination[FILE]) for combination in swept))


def _applied(root: Path, settings: tuple[str, ...]) -> Params:
    with TemporaryDirectory() as scratch:
        copy = Path(shutil.copyfile(root / FILE, Path(scratch) / FILE))
        try:
            apply_overrides(copy, overrides(settings))
        except DvcException as error:
            raise OctavoError(scrub(f"-S {' '.join(settings)}: {error.__cause__ or error}. Check the keys.")) from None
        return parse_params(read_yaml(copy), "the grid")
