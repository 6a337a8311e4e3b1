"""Each line to paste is parsed as its tool would parse it, and applied to the recipe that failed."""

import functools
import itertools
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from octavo.commands.retry import QuantizeAgain
from octavo.config.overrides import apply
from octavo.core.errors import OctavoError
from octavo.gate.actions import actions
from octavo.gate.evidence import Evidence
from octavo.gate.speed import Speed
from octavo.gate.verdict import decide
from octavo.measure.layers import Layer
from octavo.measure.result import NotFinite
from octavo.models.schema import parse_spec
from octavo.pipeline.retry import NextExperiment
from octavo.quantizer import engines
from tests.gate.test_gate import FASTER, GOOD, around, classified, unlabelled

LAYERS = tuple(Layer(name=f"/block.{n}/Conv é", op="Conv", quantized=True, loss=n / 10) for n in range(5))
SOUND = Evidence(GOOD, Speed(FASTER, "x86-avx2", 2.0), 0.26, LAYERS, calibration_samples=256)
NAN = GOOD.model_copy(update={"not_finite": NotFinite(samples=1, sample="dark.png", output="y")})
FAILURES = {
    "max_drop": ("classify", replace(SOUND, evaluation=classified(1000, 800, 300, 0))),
    "max_flips": ("classify", replace(SOUND, evaluation=unlabelled(flips=around(40, 5)))),
    "min_sqnr": ("generic", replace(SOUND, evaluation=unlabelled(sqnr_db=around(-3, 1)))),
    "min_cosine": ("embed", replace(SOUND, evaluation=unlabelled(cosine=around(0.9, 0.01)))),
    "max_drift": ("landmarks", replace(SOUND, evaluation=unlabelled(drift_px=around(9, 1)))),
    "not_finite": ("classify", replace(SOUND, evaluation=NAN)),
    "min_speedup": ("classify", replace(SOUND, speed=Speed(around(0.5, 0.01), "x86-avx2", 2.0))),
    "max_size": ("classify", replace(SOUND, size_ratio=0.7)),
    "max_file_kb": ("classify", replace(SOUND, file_kb=2500.5)),
}
RECIPES = [
    [f"quant.{setting}" for setting in " ".join(choice).split()]
    for choice in itertools.product(
        ("", "engine=onnxruntime", "target=accelerator", "target=accelerator int16=true"),
        ("", "mode=dynamic", "mode=weights", "mode=fp16"),
        (
            "",
            "per_channel=false weights=uint8",
            "activations=int8 search=true",
            "exclude=head max_error=1",
            "weights=int4",
        ),
    )
]


@functools.cache
def parsed(*settings):
    """Refuses what `octavo quantize` would refuse."""
    spec = parse_spec(apply({"source": "net.onnx", "preprocess": {"size": [100, 200]}}, settings), "-S")
    engines.check(spec.quant)
    return spec


def spec_with(task, settings):
    return parsed(*settings).model_copy(update={"task": task})


def advice(key, task, settings, evidence, retry=None):
    spec = spec_with(task, settings)
    retry = retry or QuantizeAgain("net.onnx", "images", Path("o.onnx"), None, settings, None, None, None, False)
    return next((each for each in actions(spec, decide(spec, evidence), evidence, retry) if each.key == key), None)


def settings_in(line):
    return [word for flag, word in itertools.pairwise(shlex.split(line)) if flag == "-S"]


@pytest.mark.parametrize("key", FAILURES)
def test_from_any_recipe_the_lines_are_valid_never_repeat_and_come_to_an_end(key):
    task, evidence = FAILURES[key]
    for_dvc = set()
    for settings in RECIPES:
        settings = [*settings, "gate.max_file_kb=2000"] if key == "max_file_kb" else settings
        try:
            seen = [spec_with(task, settings)]
        except OctavoError:
            continue
        while (action := advice(key, task, settings, evidence)) and not action.lines[0].startswith("octavo inspect"):
            for_dvc.update(settings_in(advice(key, task, settings, evidence, NextExperiment("my-net", None)).lines[-1]))
            settings = settings_in(action.lines[-1])
            spec = spec_with(task, settings)
            assert spec not in seen and len(seen) < 10, settings
            seen.append(spec)
            if key == "not_finite" and spec.quant.mode == "fp16":
                break  # whose own NaN has another cause
    assert OverridesParser.create().parse_overrides(sorted(for_dvc))


def test_a_limit_for_drift_is_given_in_percent_and_no_wider_than_it_must_be():
    task, evidence = FAILURES["max_drift"]
    action = advice("max_drift", task, ["quant.mode=weights"], replace(evidence, layers=()))
    assert settings_in(action.lines[0])[-1] == "gate.max_drift=5.0"  # 10 pixels of 200


def offered(key, settings, **changes):
    """The settings that the lines add, one after another, until only the limit is left to change."""
    task, evidence = FAILURES[key]
    added = []
    while found := settings_in(advice(key, task, [*settings, *added], replace(evidence, **changes)).lines[0]):
        if not (new := [each for each in found if each not in (*settings, *added) and each.startswith("quant.")]):
            break
        added += new
    return [each.removeprefix("quant.") for each in added]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("max_drop", ["int16=true", "search=true"]),
        ("not_finite", ["int16=true", "search=true"]),
        ("max_size", ["weights=int4", "per_channel=false"]),
        ("max_file_kb", ["search=true", "per_channel=false"]),
    ],
)
def test_the_lines_for_an_integer_only_target_stay_in_integers(key, expected):
    assert offered(key, ["quant.target=accelerator", "gate.max_file_kb=2000"]) == expected


def test_a_layer_with_no_integer_form_is_not_sent_to_a_cpu():
    action = advice("float_layers", "classify", ["quant.target=accelerator"], replace(SOUND, float_layers=("lstm",)))
    assert action.lines == ("octavo inspect net.onnx",)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("max_file_kb=null", "weights=int8"),
        ("max_file_kb=1200", "weights=int8 search=true"),
        ("max_size=0.2", "search=true"),
    ],
)
def test_four_bit_weights_are_widened_only_as_far_as_the_size_allows(limit, expected):
    narrow = tuple(layer.model_copy(update={"narrow": "int4"}) for layer in LAYERS)
    evidence = replace(FAILURES["max_drop"][1], layers=narrow, size_ratio=0.16, file_kb=1000)
    action = advice(
        "max_drop", "classify", [f"gate.{limit}", "quant.weights=int4"], evidence, NextExperiment("n", None)
    )
    assert [each.partition("quant.")[2] for each in settings_in(action.lines[0])] == expected.split()


@pytest.mark.parametrize(("asked", "then"), [(8, 256), (256, 256)])
def test_after_few_calibration_images_more_come_first(asked, then):
    task, evidence = FAILURES["max_drop"]
    action = advice("max_drop", task, [f"quant.samples={asked}"], replace(evidence, calibration_samples=8))
    assert "images" in action.why and settings_in(action.lines[0]) == [f"quant.samples={then}"]


@pytest.mark.parametrize(("weights", "cause"), [("uint8", "fastest kernels"), ("int8", "where that is slower")])
def test_a_slow_stock_file_gets_a_cause_of_slowness_and_the_fast_types(weights, cause):
    task, evidence = FAILURES["min_speedup"]
    action = advice("min_speedup", task, ["quant.engine=onnxruntime", f"quant.weights={weights}"], evidence)
    quant = spec_with(task, settings_in(action.lines[0])).quant
    assert cause in action.why and (quant.engine, quant.weights) == ("octavo", "int8")
