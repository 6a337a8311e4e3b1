"""The one error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class OctavoError(Exception):
    """Bad input or a fault that the user can mend. The message gives the cause and the remedy."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A clause such as '; did you mean "a" or "b"?', or a full stop where nothing is near."""
    names = list(known)
    near = get_close_matches(name, names, n=3) or [n for n in names if name.lower() in n.lower()][:3]
    return "; did you mean " + " or ".join(f'"{n}"' for n in near) + "?" if near else "."
