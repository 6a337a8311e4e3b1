from pathlib import Path

import pytest

from octavo.config.overrides import apply
from octavo.config.reading import parse_yaml, read_yaml
from octavo.config.spec import Settings
from octavo.core.errors import OctavoError
from octavo.gate.limits import default_limits
from octavo.models.schema import parse_params, parse_spec, spec_schema

ROOT = Path(__file__).parents[2]


def spec(*overrides):
    return parse_spec(apply({"source": "m.onnx"}, overrides), "spec.yaml")


def test_names_take_any_letter_case_and_a_blank_is_the_default():
    found = spec("task=Detect", "quant.target=X86-VNNI", "gate.max_flips=4", "gate.min_sqnr=")
    assert (found.task, found.quant.target) == ("detect", "x86-vnni")
    assert found.gate.model_dump(exclude_unset=True) == {"max_flips": 4}
    assert spec("task=None").task is None


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task=detec", "task: expected 'classify', 'detect', .* received 'detec'"),
        ("quant.target=vnni", "quant.target: expected 'portable', .* received 'vnni'"),
        ("gate.max_flip=3", 'gate.max_flip: unknown key; did you mean "max_flips"'),
        ("max_flips=3", 'did you mean "gate.max_flips"'),
        ("gate.max_flips=-1", "gate.max_flips: expected greater than or equal to 0"),
        ("gate.min_sqnr=true", "gate.min_sqnr: expected a number"),
    ],
)
def test_a_wrong_name_is_one_message(override, message):
    with pytest.raises(OctavoError, match=message):
        spec(override)


def test_a_models_own_limits_lie_over_the_shared_ones():
    models = {"net": {"source": "m.onnx", "gate": {"max_flips": 2}}}
    gate = parse_params({"gate": {"max_flips": 9, "min_sqnr": 30}, "models": models}).spec("net").gate
    assert (gate.max_flips, gate.min_sqnr) == (2, 30)
    with pytest.raises(OctavoError, match=r"-S '~gate\.max_flip'"):
        parse_params({"gate": {"max_flip": 9}})


def defaults(model, prefix=""):
    for key, field in model.model_fields.items():
        kinds = [field.annotation, *getattr(field.annotation, "__args__", ())]
        if inner := next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)), None):
            yield from defaults(inner, f"{key}.")
        else:
            yield prefix + key, "required" if field.is_required() else field.default


def test_the_manual_gives_every_key_of_a_spec_with_its_default():
    section = (ROOT / "docs/parameters.md").read_text("utf-8").split("## The keys of a spec")[1].split("\n## ")[0]
    rows = (line.split("|")[1:3] for line in section.splitlines() if line.startswith("| `"))
    listed = {key.strip("` "): parse_yaml(default.strip("` "), key) for key, default in rows}
    assert listed == {key: [] if value == () else value for key, value in defaults(spec_schema())}


def test_the_shipped_parameters_list_each_metrics_limit_at_its_default():
    assert default_limits().items() <= read_yaml(ROOT / "params.yaml")["gate"].items()
