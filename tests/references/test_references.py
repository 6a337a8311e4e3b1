"""The quantizer still makes what was committed. After a change that is meant to move it, run `make references`."""

import json

import pytest

from octavo.sources.probe import unreachable
from tests.references.measure import FIGURES, LARGE, REAL, measure
from tests.references.nets import NETS

# Another CPU's float sums differ in their last bit, which sends some weights to the neighbouring integer.
# With the images changed in their last bit, a real model's per-tensor file has moved by 1.0 dB, its other files by 0.4,
# and a small network's QDQ file by 0.7.
SMALL_DB = {"per_channel": 0.8, "per_tensor": 0.8}
REAL_DB = {"per_channel": 1.0, "per_tensor": 1.8}
QDQ_DB = 1.2


def check(name, tolerances, folder):
    found, committed = measure(name, folder), json.loads(FIGURES.read_text())[name]
    assert found == {
        label: figures | {"db": pytest.approx(figures["db"], abs=tolerances.get(label, QDQ_DB))}
        for label, figures in committed.items()
    }


@pytest.mark.parametrize("name", NETS)
def test_a_small_network_keeps_its_figures(name, tmp_path):
    check(name, SMALL_DB, tmp_path)


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("name", REAL)
def test_a_real_model_keeps_its_figures_on_an_empty_cache(name, tmp_path, monkeypatch):
    if source := LARGE.get(name):
        pytest.importorskip("timm")
        if causes := unreachable([source]):
            pytest.skip(f"needs the model hub: {causes[source]}")
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    check(name, REAL_DB, tmp_path)
