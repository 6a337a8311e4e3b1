"""One HTTP download, with time limits, retries and a bar."""

import logging
import re
import shutil
import time
from collections.abc import Iterator
from http.client import responses
from pathlib import Path

import requests

from octavo.core import limits, signatures
from octavo.core.errors import OctavoError
from octavo.core.progress import track
from octavo.sources.mirror import is_default
from octavo.sources.urls import redact

log = logging.getLogger(__name__)

TIMEOUT = (10, 30)  # seconds to connect, and between two chunks
PAUSES = (0.5, 2.0)  # seconds before each retry
_CHUNK = 1 << 20
_TEMPORARY_STATUSES = {408, 429, 500, 502, 503, 504}
_NOT_THE_FILE = {
    signatures.HTML_PAGE: "an HTML page",
    signatures.LFS_POINTER: "a Git LFS pointer",
    rb"\Z": "an empty file",
}


def get(url: str, timeout: float | tuple[float, float]) -> requests.Response:
    """The open response. Without "identity", a server may send an archive as bytes that no hash matches."""
    response = requests.get(url, stream=True, timeout=timeout, headers={"Accept-Encoding": "identity"})
    if not response.ok:
        response.close()
        response.raise_for_status()
    return response


def download(url: str, out: Path, original: str) -> None:
    """Writes the file at `url`, which is `original` or its mirror."""
    for pause in (*PAUSES, None):
        try:
            with get(url, TIMEOUT) as response, out.open("wb") as file:
                file.writelines(_chunks(response, url, out))
            break
        except (requests.RequestException, ValueError) as error:
            if pause is None or not _is_temporary(error):
                elsewhere = (
                    "set OCTAVO_MIRROR to a folder or URL that has this file"
                    if is_default(original)
                    else "download the file yourself and give its path"
                )
                refused = _status(error) in (401, 403)
                check = "the login in the URL or in ~/.netrc" if refused else "the address and the network"
                # Not chained: the library's own message holds the whole URL.
                raise OctavoError(
                    f"could not download {redact(url)}: {cause(error)}. Check {check}, or {elsewhere}."
                ) from None
            log.debug("Trying %s again: %s.", redact(url), cause(error))
            time.sleep(pause)
    with out.open("rb") as file:
        head = file.read(512)
    for signature, what in _NOT_THE_FILE.items():
        if re.match(signature, head):
            raise OctavoError(f"{redact(url)} gave {what}, not the file. Use the link to the raw download.")


def cause(error: BaseException) -> str:
    """Why a request failed, in words that hold nothing of its URL."""
    if code := _status(error):
        return f"the server answered {code} {responses.get(code, '')}".strip()
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the download was cut off"
    if isinstance(error, requests.TooManyRedirects):
        return "the server redirects without end"
    unparsed = isinstance(error, ValueError) and not isinstance(error, OSError)
    if unparsed or isinstance(error, requests.exceptions.InvalidURL):
        return "that is no valid URL"
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, TimeoutError):
        return "the server did not answer in time"
    return getattr(error, "strerror", None) or f"the connection failed ({type(error).__name__})"


def _status(error: BaseException) -> int | None:
    return error.response.status_code if isinstance(error, requests.HTTPError) and error.response is not None else None


def _is_temporary(error: Exception) -> bool:
    if code := _status(error):
        return code in _TEMPORARY_STATUSES
    return not isinstance(error, ValueError | requests.exceptions.SSLError | requests.TooManyRedirects)


def _chunks(response: requests.Response, url: str, out: Path) -> Iterator[bytes]:
    most_bytes = min(
        limits.MAX_MODEL_BYTES if out.suffix == ".onnx" else limits.MAX_UNPACKED_BYTES,
        shutil.disk_usage(out.parent).free,
    )
    announced, received = int(response.headers.get("Content-Length", 0)), 0
    for chunk in track(response.iter_content(_CHUNK), f"Downloading {out.name}", -(-announced // _CHUNK) or None):
        received += len(chunk)
        if max(announced, received) > most_bytes:
            raise OctavoError(
                f"{redact(url)} is larger than {most_bytes / limits.GIB:.1f} GB, the limit for such a file or the "
                "space left for the cache. Use a smaller one, or set OCTAVO_CACHE to a folder with more space."
            )
        yield chunk
