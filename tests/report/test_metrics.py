"""The report knows a metric only by what it says of itself."""

from octavo import tasks
from octavo.measure.result import Example, Scores
from octavo.metrics.statistics import Estimate
from octavo.report import page, plots, words
from tests.tracking.builders import model_file, result_for

DEPTH = tasks.Metric("depth", "error in depth", unit="m", higher_is_better=False, decimals=2)


def scores(value, **per_class):
    return Scores(metrics={DEPTH.name: Estimate(value=value, low=value, high=value)}, per_class=per_class)


def test_a_new_metric_is_shown_in_its_own_words_unit_and_direction(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "metrics", lambda: {DEPTH.name: DEPTH})
    result = result_for(model_file(tmp_path))
    no_pictures = Example(
        name="scan", change=1, truth=None, reference="a", quantized="b", reference_image="", quantized_image=""
    )
    measured = {
        "reference": scores(0.25, road=0.4, wall=0.1),
        "quantized": scores(0.31, road=0.38, wall=0.24),
        "drops": {DEPTH.name: Estimate(value=-0.06, low=-0.08, high=-0.04)},
        "examples": (no_pictures,),
    }
    evaluation = result.evaluation.model_copy(update=measured)
    result = result.model_copy(update={"metric": DEPTH.name, "evaluations": (evaluation,)})

    assert [row.name for row in words.classes(result)] == ["wall", "road"]
    html = page.render([result])
    for text in ("error in depth", "<b>0.31 m</b>", "+0.06 m (+0.04 to +0.08)", 'worse">+0.14', 'number">−0.02'):
        assert text in html
    assert "<figcaption>scan" in html
    assert "image/jpeg" not in html
    assert "classes" in plots.pngs(result)
