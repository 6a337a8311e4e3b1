"""The report, as headless Chromium shows it."""

import base64
from pathlib import Path

import pytest

from octavo.measure.layers import Layer
from octavo.measure.result import Figure, Result, Trial
from tests.report.conftest import AWKWARD
from tests.tracking.builders import around, model_file, result_for

SECTIONS = [
    "The gate",
    "Accuracy against latency and size",
    "Accuracy by class",
    "The layers that lose most",
    "Time by operator",
    "The images whose answers changed most",
    "On each runtime",
    "How it was made",
]


def test_the_verdict_comes_first_and_the_evidence_follows(show, result):
    tab = show([result])
    verdict = tab.locator("section").first
    assert result.verdict.summary in verdict.inner_text()
    assert f"{result.score.value:.1f}%" in verdict.inner_text()
    assert f"{result.speedup.value:.2f}×" in verdict.inner_text()
    box = verdict.bounding_box()
    assert box["y"] + box["height"] < tab.viewport_size["height"]
    assert tab.locator("h3").all_inner_texts() == SECTIONS
    assert f"multiplies in int8 at {result.benchmark.int8_gain:.2f}×" in tab.inner_text("main")
    row = tab.locator("tr", has=tab.get_by_role("rowheader", name="3", exact=True))
    scores = (result.evaluation.reference.per_class["3"], result.evaluation.quantized.per_class["3"])
    count = result.evaluation.reference.class_counts["3"]
    assert row.locator(".number").all_inner_texts()[:3] == [str(count), *(f"{score:.1f}" for score in scores)]
    assert sum(result.evaluation.reference.class_counts.values()) == result.evaluation.samples


def test_it_fetches_nothing_and_every_picture_shows(show, page, result):
    asked, complaints = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    show([result])
    assert [url for url in asked if not url.startswith("data:")] == [page.url]
    assert not complaints
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 2 + len(result.evaluation.examples) > 2
    assert all(widths)


def test_users_text_stays_text_and_credentials_stay_out(show, result):
    hostile = "</title></style><script>document.title='run'</script>" + AWKWARD
    example = result.evaluation.examples[0].model_copy(
        update=dict.fromkeys(("name", "truth", "reference", "quantized", "finding"), hostile)
    )
    changed = {
        "name": hostile,
        "notes": (f"note {hostile}",),
        "evaluations": (result.evaluation.model_copy(update={"examples": (example,)}),),
        "spec": result.spec.model_copy(update={"source": "https://me:hunter2@models.example/m.onnx"}),
    }
    tab = show([result.model_copy(update=changed)], {hostile: hostile}, {hostile: Path(hostile)})
    assert tab.title() == f"{hostile}: Octavo report"
    assert tab.locator("script, img[src=x]").count() == 0
    assert tab.locator("figcaption").inner_text() == f"{hostile} · labelled {hostile}"
    assert tab.get_by_role("rowheader", name=AWKWARD, exact=True).count() == 1
    assert "hunter2" not in tab.content()


@pytest.mark.parametrize(("media", "width"), [("screen", 340), ("print", 670)])
def test_nothing_runs_off_a_phone_or_a_sheet_of_paper(show, page, result, media, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    show([result, result])
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert all(heading.is_visible() for heading in page.locator("h3").all())


def test_every_models_verdict_and_every_skip_come_before_any_evidence(show, result, tmp_path):
    file = model_file(tmp_path)
    others = [result_for(file, status="fail"), result_for(file, stand_in=True)]
    tab = show([*others, result], {"cifar": "Its data host was out of reach."})
    badges = tab.locator(".badge").all_inner_texts()
    assert (badges[:2], badges[3:]) == (["Fails", "Not verified"], ["Skipped"])
    before = tab.inner_text("main").partition("The gate")[0]
    assert "The data host was out of reach." in before
    assert "Its data host was out of reach." in before
    tab.get_by_role("link").last.click()
    assert tab.locator(":target h3").all_inner_texts() == SECTIONS


def test_a_project_without_models_says_how_to_add_one(show):
    assert "octavo add" in show([]).inner_text("main")


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        ({}, "Ship out/net.onnx."),
        ({"status": "fail"}, "Don't ship out/net.onnx."),
        ({"status": "undecided"}, "Don't ship out/net.onnx on this evidence alone."),
        ({"stand_in": True}, "Don't ship out/net.onnx on this evidence alone."),
    ],
)
def test_only_a_pass_says_ship_and_each_verdict_names_the_file(show, tmp_path, kind, advice):
    result = result_for(model_file(tmp_path), **kind)
    tab = show([result], models={"net": Path("out/net.onnx")})
    assert tab.inner_text(".ship") == f"{advice} sha256 {result.quantized.sha256[:12]}"


def test_a_stored_pass_on_stand_ins_opens_as_not_verified(show, tmp_path):
    stored = result_for(model_file(tmp_path), stand_in=True).model_dump()
    stored["verdict"] |= {"status": "pass", "summary": "Passes the gate. Accuracy not verified."}
    opening = show([Result.model_validate(stored)]).inner_text(".verdict")
    assert opening.startswith("Not verified")
    assert "Passes" not in opening


def test_with_many_models_a_skipped_one_is_on_the_first_screen(show, tmp_path):
    file = model_file(tmp_path)
    tab = show([result_for(file, status="fail"), result_for(file), result_for(file)], {"cifar": "No data."})
    assert tab.locator(".overview b").all_inner_texts() == ["Skipped", "Fails", "Passes", "Passes"]
    assert tab.locator(".overview .pass .number").all_inner_texts()[:3] == ["80.5%", "80.0%", "2.00×"]
    box = tab.locator(".overview").bounding_box()
    assert box["y"] + box["height"] < tab.viewport_size["height"]
    tab.get_by_role("link", name="cifar").click()
    assert "No data." in tab.inner_text(":target")


def test_the_results_notes_are_on_the_page(show, tmp_path):
    note = "It was calibrated on only 8 images."
    tab = show([result_for(model_file(tmp_path)).model_copy(update={"notes": (note,)})])
    assert tab.locator(".verdict .note").all_inner_texts() == [note]


def test_a_stock_file_says_how_to_rank_its_layers_and_a_node_is_ranked_once(show, tmp_path):
    stock = result_for(model_file(tmp_path), quant={"engine": "onnxruntime"})
    assert "-S quant.engine=octavo" in show([stock]).inner_text("section:has-text('layers that lose most')")
    losses = [("split", 0.2), ("other", 0.4), ("split", 0.2), ("split", 0.2)]
    layers = tuple(Layer(name=name, op="Conv", quantized=True, loss=loss) for name, loss in losses)
    rows = show([stock.model_copy(update={"layers": layers})]).locator(
        "section:has-text('layers that lose most') tbody tr"
    )
    assert [row.split() for row in rows.all_inner_texts()] == [["split", "Conv", "60.0%"], ["other", "Conv", "40.0%"]]


def test_each_trial_of_a_search_has_its_label_interval_and_limit(show, tmp_path):
    def trial(layers, flips, chosen=False):
        figure = Figure(
            key="gate.max_flips", words="flips", estimate=around(flips, 2), judged=flips + 1, limit=15, upper=True
        )
        speed = {"speedup": layers / 10, "speedup_interval": (layers / 10 - 0.1, layers / 10 + 0.1), "size_ratio": 0.3}
        found = {"metric": "flips", "score": figure.estimate, "keeps_limits": flips < 14, "figures": (figure,)}
        return Trial(integer_layers=layers, chosen=chosen, **speed, **found)

    trials = (trial(24, 14.5), trial(14, 6), trial(20, 10, chosen=True))
    tab = show([result_for(model_file(tmp_path)).model_copy(update={"trials": trials})])
    assert tab.locator(".trials tbody tr").first.inner_text().split("\t") == [
        "24",
        "missed a limit",
        "flips 14.5 (12.5 to 16.5), judged as 15.5; at most 15 gate.max_flips",
        "2.40×",
    ]
    chart = tab.get_by_alt_text("each file that was tried")
    assert chart.evaluate("image => image.naturalWidth")
    drawn = base64.b64decode(chart.get_attribute("src").partition(",")[2]).decode()
    assert all(label in drawn for label in ("24 layers", "20 layers", "14 layers", "gate.max_flips = 15"))


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parents[1].glob("formats/v*/result.json")), ids=lambda path: path.parent.name
)
def test_a_result_of_each_release_shows(show, stored):
    result = Result.load(stored)
    tab = show([result])
    assert result.verdict.summary in tab.inner_text(".verdict")
    assert tab.locator("figure").count() == len(result.evaluation.examples)
    assert tab.locator(".trials tbody tr").count() == len(result.trials)
