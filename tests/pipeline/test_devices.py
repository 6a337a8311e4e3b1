"""A project that makes files for devices beside its usual one."""

from dataclasses import replace

import pytest

from octavo.core.files import sha256
from octavo.measure import makers
from octavo.measure.makers.base import ToolCheck
from octavo.pipeline.stages import publish
from octavo.tracking.registry.pull import pull
from tests.pipeline.projects import Project

for module in ("ai_edge_litert", "tflite_micro"):
    pytest.importorskip(module)


def test_a_device_has_its_own_champion_whose_card_follows_the_makers_tools(tmp_path, monkeypatch, capsys):
    def published(target, **vela):
        monkeypatch.setitem(makers.TOOLS, "vela", replace(makers.TOOLS["vela"], **vela))
        project.edit(quant={"target": target})
        project.run_stages()
        publish.run(project.workspace)
        return project.client().get_model_version("net", project.versions()[-1][1])

    project = Project.with_net(tmp_path)
    monkeypatch.chdir(tmp_path)
    published("portable")
    assert "octavo pull net -o net.int8.onnx" in capsys.readouterr().out

    unchecked = published("micro", module="not_installed")
    assert "octavo pull net@champion-micro -o net.int8.tflite" in capsys.readouterr().out
    assert unchecked.tags["verdict"] == "undecided" and "pip install ethos-u-vela" in unchecked.description
    assert project.champions() == {"net": 1}
    pull("net@champion-micro", "net.tflite")
    assert sha256(tmp_path / "net.tflite") == project.result("net").quantized.sha256

    refusal = ToolCheck(status="fail", sentence="Vela refuses the file.")
    refused = published("micro", module="octavo", check=lambda _: refusal)
    assert (refused.version, refused.tags["verdict"]) == (unchecked.version, "fail")
    assert refusal.sentence in refused.description and "unchecked" not in refused.description
    assert [run.data.metrics.get("tflite-micro_ram_kb", 0) > 0 for run in project.runs()] == [False, True, True]
