"""Exports a hub's model in a process of its own, so that PyTorch's gigabyte is free again before quantizing starts."""

import subprocess
import sys
from pathlib import Path

from octavo.core.errors import OctavoError
from octavo.pytorch.optional import needing_pytorch

_REFUSED = 2


def export(source: str, folder: Path, shape: tuple[int, int, int], out: Path) -> None:
    command = [sys.executable, "-P", "-m", __name__, source, str(folder), str(out), *map(str, shape)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    last = done.stderr.strip().rpartition("\n")[2]
    if done.returncode == _REFUSED:
        raise OctavoError(last)
    if done.returncode:
        cause = "it was killed, as when memory runs out" if done.returncode < 0 else last
        raise OctavoError(f"exporting {source} failed: {cause}. Export it yourself, and give the ONNX file.")


def _main(source: str, folder: str, out: str, channels: str, height: str, width: str) -> int:
    try:
        with needing_pytorch(source):
            from octavo.pytorch import exporter, hub

            module = hub.build(source, Path(folder))
        exporter.export(module, (int(channels), int(height), int(width)), Path(out))
    except OctavoError as error:
        print("\n" + " ".join(str(error).split()), file=sys.stderr)
        return _REFUSED
    return 0


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
