"""The report, as headless Chromium shows it."""

import pytest

from octavo.jobs.report import write_page
from tests.browser import browser, page  # noqa: F401
from tests.report.conftest import AWKWARD
from tests.tracking.builders import model_file, result_for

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


@pytest.fixture
def show(page, tmp_path):  # noqa: F811
    def opened(results, skipped=None):
        page.goto(write_page(results, tmp_path / "report.html", skipped).as_uri())
        return page

    return opened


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
    assert row.locator(".number").all_inner_texts()[:2] == [f"{score:.1f}" for score in scores]


def test_it_fetches_nothing_and_every_picture_shows(show, page, result):  # noqa: F811
    asked, complaints = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    show([result])
    assert [url for url in asked if not url.startswith("data:")] == [page.url]
    assert not complaints
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 2 + 2 * len(result.evaluation.examples) > 2
    assert all(widths)


def test_users_text_stays_text_and_credentials_stay_out(show, result):
    hostile = "</title></style><script>document.title='run'</script>" + AWKWARD
    example = result.evaluation.examples[0].model_copy(
        update=dict.fromkeys(("name", "truth", "reference", "quantized"), hostile)
    )
    changed = {
        "name": hostile,
        "notes": (f"note {hostile}",),
        "evaluations": (result.evaluation.model_copy(update={"examples": (example,)}),),
        "spec": result.spec.model_copy(update={"source": "https://me:hunter2@models.example/m.onnx"}),
    }
    tab = show([result.model_copy(update=changed)], {hostile: hostile})
    assert tab.title() == f"{hostile}: Octavo report"
    assert tab.locator("script, img[src=x]").count() == 0
    assert tab.locator("figcaption").inner_text() == f"{hostile} · labelled {hostile}"
    assert tab.get_by_role("rowheader", name=AWKWARD, exact=True).count() == 1
    assert "hunter2" not in tab.content()


@pytest.mark.parametrize(("media", "width"), [("screen", 340), ("print", 670)])
def test_nothing_runs_off_a_phone_or_a_sheet_of_paper(show, page, result, media, width):  # noqa: F811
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
