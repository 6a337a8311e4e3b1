"""Versions of what Octavo stores."""

from octavo.core.errors import OctavoError


def check_version(what: str, found: object, supported: int = 1) -> None:
    """Refuses a format that is newer than this release reads. None stands for a version that was left out."""
    if found is None:
        return
    number = str(found).strip().removesuffix(".0")
    if not number.isdecimal() or int(number) < 1:
        raise OctavoError(f"{what}: expected a format version such as {supported}, received {found!r}.")
    if int(number) > supported:
        raise OctavoError(
            f"{what} has format version {number}, but this release of Octavo reads up to version {supported}. "
            "Upgrade Octavo to use it."
        )
