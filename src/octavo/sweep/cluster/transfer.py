"""Files that travel through Ray's object store, since a worker shares no disk with the driver."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from octavo.core import files
from octavo.sources import cache

SHARD_BYTES = 64 << 20
Contents = dict[str, bytes]  # by relative path


@dataclass(frozen=True)
class SharedFiles:
    """Files that many tasks read. Each node fetches them once, a shard at a time, into its own cache."""

    key: str
    shards: tuple[Any, ...]

    @classmethod
    def send(cls, key: str, paths: Mapping[str, Path]) -> "SharedFiles":
        """`key` must cover the names and the contents."""
        return cls(key, tuple(ray.put(shard) for shard in _shards(paths)))

    def open(self) -> Path:
        def fill(draft: Path) -> None:
            for shard in self.shards:
                write(ray.get(shard), draft)

        return cache.ensure(cache.entry("cluster", self.key), fill)


def read(folder: Path) -> Contents:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write(contents: Contents, folder: Path) -> None:
    for name, content in contents.items():
        files.write(folder / name, content)


def _shards(paths: Mapping[str, Path]) -> Iterator[Contents]:
    shard: Contents = {}
    size = 0
    for name, path in paths.items():
        shard[name] = path.read_bytes()
        size += len(shard[name])
        if size >= SHARD_BYTES:
            yield shard
            shard, size = {}, 0
    if shard:
        yield shard
