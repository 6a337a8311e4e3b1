"""Lines to paste, as a real shell and Python's parser read them."""

import ast
import shutil
import subprocess
from pathlib import Path

import pytest

from octavo.commands.retry import QuantizeAgain
from octavo.pipeline.retry import NextExperiment
from octavo.sources.urls import scrub

FOLDER = "it's pics $(touch RAN)"
MODEL, DATA = "https://u:SECRET@127.0.0.1/net.onnx?token=SECRET&a=1", "https://127.0.0.1/my set.zip?sig=SECRET"
WEIGHTS = "weights=https://127.0.0.1/w.pt?token=SECRET"


def again(has_metric=False):
    return QuantizeAgain(MODEL, FOLDER, Path("o.onnx"), DATA, [WEIGHTS], None, None, None, has_metric)


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (again().line(["quant.search=true"]), {"https://127.0.0.1/net.onnx", FOLDER, "https://127.0.0.1/my set.zip"}),
        (again().inspection(), {"https://127.0.0.1/net.onnx", "weights=https://127.0.0.1/w.pt"}),
        (NextExperiment("net", None).line([WEIGHTS, f"data={FOLDER}"]), {f"++models.net.data={FOLDER}"}),
    ],
    ids=["command", "inspection", "pipeline"],
)
def test_a_shell_gets_each_word_whole_without_secrets_and_runs_none(tmp_path, line, expected):
    assert "SECRET" not in line and scrub(line) == line  # MLflow's tags are scrubbed once more
    shell = subprocess.run(
        ["sh", "-c", f"printf '%s\\n' {line}"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert expected <= set(shell.stdout.splitlines()) and not list(tmp_path.iterdir())


def test_the_line_for_python_is_one_call_without_secrets():
    line = again(has_metric=True).line(["quant.search=true"])
    call = ast.parse(line, mode="eval").body
    assert [ast.literal_eval(value) for value in call.args] == ["https://127.0.0.1/net.onnx", FOLDER, "o.onnx"]
    assert ast.literal_eval(call.keywords[-1].value) == ["weights=https://127.0.0.1/w.pt", "quant.search=true"]
    assert "SECRET" not in line
