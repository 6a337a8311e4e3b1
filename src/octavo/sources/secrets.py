"""URLs that name environment variables in place of their secrets, so that a project's files can hold them."""

import os
import re
from collections.abc import Callable, Mapping
from urllib.parse import quote

from octavo.core.errors import OctavoError
from octavo.sources.urls import URL, redact

_VARIABLE = re.compile(r"\$([A-Z_][A-Z0-9_]*)|\$\{(\w+)\}")
# Parameters that hosts use to choose a file or its form. Any other may be a secret, whatever it is called.
_HARMLESS = re.compile(
    r"(?i)(download|dl|raw|export|inline|format|ref|ref_type|rev|revision|branch|v|version|versionid|alt|file|filename)"
    r"(=[\w./%-]*)?"
)


def filled_in(url: str) -> str:
    """The URL with the value of each `$NAME` that stands for a user, a password, a query or one of its values."""

    def value(part: str, key: str) -> str:
        if not (variable := _VARIABLE.fullmatch(part)):
            return part
        if not (found := os.environ.get(name := variable[1] or variable[2])):
            raise OctavoError(f"{redact(url)} needs the environment variable {name}, which is not set. Export it.")
        # A query, or a token from one, is pasted with its own percent signs. A password is typed as it is.
        return quote(found, safe={"user": "", "password": "", "query": "%&=+/:"}.get(key, "%"))

    return _rewritten(url, value)


def refuse_secrets(settings: object, key: str) -> None:
    """For settings that go into a project, whose files are committed and pushed. The error gives the URL to write."""
    if isinstance(settings, Mapping | list | tuple):
        for name, inner in settings.items() if isinstance(settings, Mapping) else enumerate(settings):
            refuse_secrets(inner, f"{key}.{name}")
    elif isinstance(settings, str) and (safe := _with_variables(settings)) != settings:
        raise OctavoError(
            f"{key}: the URL holds a password, a token or a query that may be one, and a project's files would keep "
            f"it. Write '{safe}', and export each $NAME in it. A user and password can go into ~/.netrc instead. "
            "If a secret was ever committed or pushed, also revoke it."
        )


def _with_variables(url: str) -> str:
    def variable(part: str, key: str) -> str:
        harmless = _HARMLESS.fullmatch(part if key == "query" else f"{key}={part}")
        return part if harmless or _VARIABLE.fullmatch(part) else f"$URL_{re.sub(r'[^A-Z0-9]', '_', key.upper())}"

    if (parts := URL.match(url)) and _VARIABLE.fullmatch(parts["user"].removesuffix("@").partition(":")[2]):
        # Beside a password that is a variable, the user's name is no secret.
        return _with_variables(url.replace(parts["user"], "", 1)).replace("://", f"://{parts['user']}", 1)
    return _rewritten(url, variable)


def _rewritten(url: str, change: Callable[[str, str], str]) -> str:
    """Passes each part that may be secret through `change`, with what it is: "user", "password", "query" or a key."""
    if not (parts := URL.match(url)) or redact(url) == url:
        return url
    login = zip(parts["user"].removesuffix("@").split(":", 1), ("user", "password"), strict=False)
    user = ":".join(part and change(part, key) for part, key in login) + "@" if parts["user"] else ""

    def parameter(found: re.Match[str]) -> str:
        key, _, value = found[0].partition("=")
        return f"{key}={change(value, key)}" if value.strip("=") else change(found[0], "query")

    return parts["scheme"] + user + parts["rest"] + re.sub(r"(?<=[?&#])[^&#]+", parameter, url[parts.end() :])
