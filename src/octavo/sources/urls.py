"""URLs as they may be shown."""

import re
from urllib.parse import unquote

# The user part runs to the last "@" before the query, since people paste passwords that hold "/" or "@".
URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]+://)(?P<user>(?:[^/?#@]*@|[^/?#@]*:(?!\d+/).*@)*)(?P<rest>[^?#]*)")


def redact(source: str) -> str:
    """A URL without user, password, query and fragment, any of which may be a secret. Anything else, as it is."""
    match = URL.match(source)
    return match["scheme"] + match["rest"] if match and match["scheme"].lower() != "hf://" else source


def file_name(url: str) -> str:
    """The last part of a URL's path, safe to use as a file's name."""
    name = re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", unquote(redact(url).rstrip("/").rpartition("/")[2]))
    return name.strip(". ")[-100:] or "download"


def scrub(text: str) -> str:
    """Text, or JSON, with the credentials of every URL in it removed."""
    url = re.compile(r'[A-Za-z][\w+.-]{1,30}://[^\s"\\]+')  # slow on the long lines that hold pictures
    lines = text.split("\n")
    return "\n".join(url.sub(lambda found: redact(found[0]), line) if "://" in line else line for line in lines)
