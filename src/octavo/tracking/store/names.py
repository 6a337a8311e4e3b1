"""How models, versions and our tags are named in a store."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from octavo.core.errors import OctavoError
from octavo.core.formats import check_version

CHAMPION = "champion"
FORMAT = 1  # of experiments and versions
RUN_FORMAT = 3
FORMAT_TAG = "octavo.format"
SHA256_TAG = "sha256"
WEIGHTS_TAG = "float_weights"
MODEL_STEM = "model"  # of a version's file, whose suffix is its target's

# MLflow's filters can't escape quotes, and its model addresses give "/", ":", "@", "?" and "#" a meaning.
_NAME = r"\w(?:[\w .+-]{0,198}[\w+-])?"
_REFERENCE = re.compile(rf"(?:models:/)?(?P<name>{_NAME})(?:@(?P<alias>[\w-]+)|/(?P<version>latest|v?\d{{1,9}}))?")


@dataclass(frozen=True)
class Reference:
    """A registered model's name, with an alias, a version or neither."""

    name: str
    alias: str | None = None
    version: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        match = _REFERENCE.fullmatch(text.strip())
        if match is None:
            raise OctavoError(f'expected NAME, NAME@alias or NAME/version, such as "resnet18/3", and got "{text}".')
        name, alias, version = match.groups()
        if version == "latest":
            return cls(name, alias=version)
        return cls(name, alias, int(version.removeprefix("v")) if version else None)


def target_alias(target: str) -> str:
    """The alias of the best file that was made for one target."""
    return f"{CHAMPION}-{target}"


def check_name(name: str) -> None:
    if not re.fullmatch(_NAME, name):
        raise OctavoError(
            f'can\'t register a model as "{name}": expected at most 200 letters, digits, spaces and "_.+-", '
            "starting with a letter or a digit. Choose another name."
        )


def check_format(tags: Mapping[str, str], what: str, supported: int = FORMAT) -> None:
    """Refuses a run or version that a later Octavo wrote in a form that this one might misread."""
    check_version(what, tags.get(FORMAT_TAG), supported)
