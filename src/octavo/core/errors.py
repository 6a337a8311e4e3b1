"""The one error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class OctavoError(Exception):
    """Bad input or a fault that the user can mend. The message gives the cause and the remedy."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A clause such as '; did you mean "a" or "b"?', or a full stop where nothing is near."""
    near = similar(name, list(known))
    return "; did you mean " + " or ".join(f'"{n}"' for n in near) + "?" if near else "."


def similar(name: str, known: list[str]) -> list[str]:
    return get_close_matches(name, known, n=3) or [n for n in known if name.lower() in n.lower()][:3]
