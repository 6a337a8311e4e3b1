"""The sentence that opens a version's description: why it is the champion, or why it isn't."""

from octavo.tracking.runs.fields import clip, plain
from octavo.tracking.store.client import Store, if_present

LONGEST_NOTE = 600
_OPENING = "**It "


def say(store: Store, name: str, number: str, sentence: str) -> None:
    """In place of the last such sentence. Each starts with "It"."""
    if version := if_present(store.client.get_model_version, name, number):
        note = f"**{clip(plain(sentence), LONGEST_NOTE - 6)}**"
        if (described := clip(f"{note}\n\n{parts(version.description)[1]}")) != version.description:
            store.client.update_model_version(name, number, described)


def parts(description: str | None) -> tuple[str, str]:
    """The sentence, which may be empty, and the model card below it."""
    note, _, card = (description or "").partition("\n\n")
    return (note, card) if note.startswith(_OPENING) else ("", description or "")
