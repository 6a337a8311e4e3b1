"""The note that opens the description of a version or a model: who became champion, when, and why.

Anyone may move an alias in MLflow's UI, where Octavo doesn't see it. So a note tells of a dated event, and stays true.
"""

from datetime import datetime

from octavo.tracking.runs.fields import clip, plain
from octavo.tracking.store.client import Store, if_present

LONGEST_NOTE = 600
_MARK = "<!-- octavo -->"  # ends a note, so that a person's own text is never taken for one
_UNMARKED = "**It "  # began the notes of earlier releases


def day(when: datetime) -> str:
    return f"{when:%Y-%m-%d}"


def on_version(store: Store, name: str, number: int | str, text: str) -> None:
    version = if_present(store.client.get_model_version, name, str(number))
    if version and (described := _with_note(version.description, text)) != version.description:
        store.client.update_model_version(name, str(number), described)


def on_model(store: Store, name: str, text: str) -> None:
    description = store.client.get_registered_model(name).description
    if (described := _with_note(description, text)) != description:
        store.client.update_registered_model(name, described)


def parts(description: str | None) -> tuple[str, str]:
    """The note, which may be empty, and the text below it."""
    note, _, rest = (description or "").partition("\n\n")
    return (note, rest) if note.endswith(_MARK) or note.startswith(_UNMARKED) else ("", description or "")


def _with_note(description: str | None, text: str) -> str:
    return clip(f"**{clip(plain(text), LONGEST_NOTE - 30)}** {_MARK}\n\n{parts(description)[1]}")
