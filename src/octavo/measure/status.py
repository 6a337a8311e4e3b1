"""The four verdicts and their words, for every place that shows one."""

from typing import Literal

CheckStatus = Literal["pass", "fail", "undecided"]
# As tags, tables and JSON give it. "not verified": no check failed, but these images can't show that a file is good.
Status = Literal[CheckStatus, "not verified"]

TITLES: dict[Status, str] = {
    "pass": "Passes",
    "fail": "Fails",
    "undecided": "Undecided",
    "not verified": "Not verified",
}
COLOURS: dict[str, str] = {"pass": "green", "fail": "red", "undecided": "yellow", "not verified": "yellow"}

ON_STAND_INS = "Not verified: it was scored on stand-in photographs, which can only show that a file is ruined."
ON_CALIBRATION = (
    "Not verified: it was scored on the images that it was calibrated on, which flatter it. "
    "Score it on other images, or give all of them as one source, which Octavo then divides."
)


def stored_status(status: str, verified: bool) -> str:
    """A stored verdict in today's words. Earlier releases stored "pass" or "undecided" for stand-in images too."""
    return status if verified or status == "fail" else "not verified"
