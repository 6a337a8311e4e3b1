"""The repository's own dvc.yaml, params.yaml and ignore rules, which the wheel carries too."""

from pathlib import Path


def shipped(name: str) -> str:
    package = Path(__file__).parents[1]
    in_wheel, checkout = package / "shipped", package.parents[1]
    return ((in_wheel if in_wheel.is_dir() else checkout) / name).read_text(encoding="utf-8")
