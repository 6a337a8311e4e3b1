"""Input past each limit, given to the real command under a cap on its memory."""

import subprocess
import sys
import tarfile

import pytest

from tests.datasets.builders import flat
from tests.tasks.builders import colour_classifier

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses RLIMIT_DATA")

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
from octavo.cli.main import main
main()
"""


def pixels(folder):
    (folder / "huge.pgm").write_bytes(b"P5 60000 60000 255\n")
    return "predict", "m.onnx", "huge.pgm"


def archive(folder):
    member = tarfile.TarInfo("zeros.png")
    member.size = 300 << 30
    (folder / "d.tar").write_bytes(member.tobuf() + bytes(4096))
    return "evaluate", "m.onnx", "--data", "d.tar"


def model(folder):
    with (folder / "m.onnx").open("ab") as file:
        file.truncate(3 << 30)
    return "quantize", "m.onnx", "--data", flat(folder / "d"), "-o", "out.onnx"


def aliases(folder):
    lines = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}' if n else '0'] * 10)}]" for n in range(12)]
    (folder / "m.yaml").write_text("\n".join(lines))
    return "inspect", "m.yaml"


def nesting(folder):
    (folder / "m.yaml").write_text("args: " + "[" * 100_000)
    return "inspect", "m.yaml"


@pytest.mark.parametrize("write", [pixels, archive, model, aliases, nesting])
def test_it_is_refused_by_its_limit_and_not_for_lack_of_memory(tmp_path, monkeypatch, write):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each thread reserves memory
    colour_classifier(tmp_path / "m.onnx")
    command = [sys.executable, "-c", CAPPED, *write(tmp_path)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "limit" in done.stderr.partition("Error: ")[2].replace(str(tmp_path), "")
