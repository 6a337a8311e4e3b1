"""`metric: FILE.py:FUNCTION` in a spec."""

from pathlib import Path

import pytest

import octavo
from octavo.core.errors import OctavoError
from tests.datasets.builders import class_folders
from tests.tasks.builders import colour_classifier

LENIENT = ["gate.min_speedup=0", "gate.max_size=9", "quant.samples=4"]
CODE = """
from pathlib import Path

Path(__file__).with_name("ran").touch()


def margin(found, target):
    return found[0, target[0]] - found.mean()
"""


def margin(found, target):
    return found[0, target[0]] - found.mean()


@pytest.fixture
def spec(tmp_path, monkeypatch):
    """In a folder of its own, beside its model and its metric."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "team").mkdir()
    class_folders(tmp_path / "data")
    colour_classifier(folder / "net.onnx")
    (folder / "scores.py").write_text(CODE)
    (folder / "net.yaml").write_text("source: net.onnx\nclasses: [red, green, blue]\nmetric: scores.py:margin\n")
    return folder / "net.yaml"


def test_it_gives_what_the_function_gives_in_python(spec):
    expected = octavo.evaluate("team/net.onnx", "data", overrides=["classes=red,green,blue"], metric=margin)
    assert expected.metrics["metric"] > 0
    assert octavo.evaluate(spec, "data") == expected
    assert octavo.evaluate(spec, "data", overrides=["metric=team/scores.py:margin"]) == expected


def test_the_gate_judges_it_and_the_written_file_never_runs_it(spec):
    result = octavo.quantize(spec, "data", "int8.onnx", report="page.html", overrides=[*LENIENT, "gate.max_size=0.01"])
    assert result.metric == "metric"
    assert "max_metric_drop" in [check.key for check in result.verdict.checks]
    assert result.verdict.actions[-1].lines[0].startswith("octavo quantize")
    assert "Don't ship <code>int8.onnx</code>" in Path("page.html").read_text()
    spec.with_name("ran").unlink()
    assert "metric" not in octavo.evaluate("int8.onnx", "data").metrics
    assert not spec.with_name("ran").exists()


@pytest.mark.parametrize(
    ("named", "cause"),
    [("top1", "as FILE.py:FUNCTION"), ("none.py:margin", "no file"), ("team/scores.py:margn", 'did you mean "margin"')],
)
def test_a_wrong_name_is_refused_before_any_file_is_made(spec, named, cause):
    with pytest.raises(OctavoError, match=f"metric: .*{cause}"):
        octavo.quantize(spec, "data", "int8.onnx", overrides=[f"metric={named}"])
