"""Files of a model repository on the Hugging Face hub, through its own client and cache."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import huggingface_hub  # cheap: it loads each part when that is first used

from octavo.core.errors import OctavoError


@dataclass(frozen=True)
class Repository:
    """`hf://owner/repo[@revision][/file]`."""

    name: str
    revision: str | None = None
    file: str | None = None

    @classmethod
    def parse(cls, source: str) -> Self:
        match = re.fullmatch(r"(?i)hf://([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.+))?", source.rstrip("/"))
        if not match or ".." in re.split(r"[/\\]", source):
            raise OctavoError(f"{source}: expected hf://owner/repo, or hf://owner/repo/file.onnx.")
        return cls(*match.groups())

    def named_file(self) -> Path:
        if self.file is None:
            raise OctavoError(f"hf://{self.name} is a whole repository. Name a file, as in hf://{self.name}/FILE.")
        return self.need(self.file)

    def need(self, file: str) -> Path:
        if path := self.get(file):
            return path
        raise OctavoError(f'hf://{self.name} has no file "{file}". Check its name on the repository\'s page.')

    def get(self, file: str) -> Path | None:
        """None where the repository has no such file. Out of reach of the hub, a cached copy serves."""
        from huggingface_hub import errors

        with self._as_octavo_errors():
            try:
                return Path(huggingface_hub.hf_hub_download(self.name, file, revision=self.revision))
            except errors.RemoteEntryNotFoundError:
                return None
            except errors.LocalEntryNotFoundError:
                if huggingface_hub.try_to_load_from_cache(self.name, file, revision=self.revision) is not None:
                    return None  # the cache remembers that there is none
                raise

    def settings(self, file: str) -> dict[str, Any]:
        """A JSON file's content; empty where there is none."""
        path = self.get(file)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (ValueError, TypeError) as error:
            raise OctavoError(f"hf://{self.name}/{file} is not valid JSON: {error}. Use another revision.") from error

    def pinned(self) -> Self:
        """This repository at one commit, so that its files belong together and cached ones need no request."""
        file = self.file or "config.json"
        path = self.get(file)
        return replace(self, revision=path.parents[file.count("/")].name) if path else self

    def files(self) -> list[str]:
        with self._as_octavo_errors():
            listed = huggingface_hub.HfApi().model_info(self.name, revision=self.revision).siblings
        return sorted(file.rfilename for file in listed or ())

    def is_cached(self) -> bool:
        needed = [self.file] if self.file else ["config.json", "model.safetensors"]
        found = (huggingface_hub.try_to_load_from_cache(self.name, file, revision=self.revision) for file in needed)
        return all(isinstance(path, str) for path in found)

    def url(self) -> str:
        return huggingface_hub.hf_hub_url(self.name, self.file or "config.json", revision=self.revision)

    @contextmanager
    def _as_octavo_errors(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
            what = "is gated" if isinstance(error, errors.GatedRepoError) else "does not exist, or is private"
            name = f"{self.name}@{self.revision}" if self.revision else self.name
            raise OctavoError(f'hf://{name} {what}. Check the name, or sign in with "hf auth login".') from None
        except Exception as error:  # the client passes on its HTTP library's errors, which have changed base before
            raise OctavoError(
                f"could not download hf://{self.name}: {_cause(error)}. "
                "Check the name and the network, or set HF_ENDPOINT to a mirror of the hub."
            ) from None


def _cause(error: BaseException) -> str:
    """The deepest reason that holds no URL: the hub redirects to signed ones."""
    from huggingface_hub.errors import OfflineModeIsEnabled

    found = type(error).__name__
    link: BaseException | None = error
    while link:
        if status := getattr(getattr(link, "response", None), "status_code", None):
            return f"the hub answered {status}"
        if isinstance(link, OfflineModeIsEnabled):
            return "HF_HUB_OFFLINE is set, and it is not in the cache"
        found = getattr(link, "strerror", None) or (str(link) if "://" not in str(link) else "") or found
        link = link.__cause__ or link.__context__
    return found.splitlines()[0].rstrip(".")
