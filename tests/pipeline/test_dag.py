"""The stages as Octavo reads them from its dvc.yaml."""

import pkgutil

import pytest

from octavo.core.errors import OctavoError
from octavo.pipeline import dag, entry, stages
from octavo.pipeline.stages import per_model


def test_each_stage_has_its_code_and_reads_only_earlier_ones():
    names = list(dag.stages())
    modules = {module.name for module in pkgutil.iter_modules(stages.__path__)}
    assert all(name in modules or hasattr(per_model, name) for name in names)
    for position, stage in enumerate(dag.stages().values()):
        assert set(stage.inputs) <= set(names[:position])


def test_a_step_knows_its_inputs_images_and_runtime():
    assert dag.steps(("a", "b"))[-5:] == ["quantize", "evaluate-a", "evaluate-b", "benchmark-a", "benchmark-b"]
    assert dag.stage_of("evaluate-a") == dag.Stage(
        "evaluate", ("MODEL", "RUNTIME"), ("export", "quantize"), "evaluation"
    )
    assert dag.stage_of("fetch") == dag.Stage("fetch", ("MODEL",), ("train",), None)
    assert (dag.runtime_of("evaluate-my-own"), dag.runtime_of("fetch")) == ("my-own", "")


@pytest.mark.parametrize(
    ("stage", "message"), [("quantise", 'did you mean "quantize"'), ("evaluate", "octavo stage evaluate MODEL RUNTIME")]
)
def test_a_wrong_stage_or_count_of_arguments_is_named(stage, message):
    with pytest.raises(OctavoError, match=message):
        entry.run(stage, ["net"])
