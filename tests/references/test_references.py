"""The quantizer still makes what was committed. After a change that is meant to move it, run `make references`."""

import json

import pytest

from tests.references.measure import FIGURES, REAL, measure
from tests.references.nets import NETS

# Another CPU's float sums differ in their last bit, which sends some weights to the neighbouring integer.
SMALL_DB = 0.8
REAL_DB = 2.5  # they calibrate on a few images; other float kernels alone have moved them by 1.6


def check(name, tolerance, folder):
    found, committed = measure(name, folder), json.loads(FIGURES.read_text())[name]
    assert found == {
        scales: figures | {"db": pytest.approx(figures["db"], abs=tolerance)} for scales, figures in committed.items()
    }


@pytest.mark.parametrize("name", NETS)
def test_a_small_network_keeps_its_figures(name, tmp_path):
    check(name, SMALL_DB, tmp_path)


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("name", REAL)
def test_a_real_model_keeps_its_figures_on_an_empty_cache(name, tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    check(name, REAL_DB, tmp_path)
