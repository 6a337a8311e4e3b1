import io

import pytest
from PIL import Image

from octavo.jobs.report import write_plots
from octavo.report import page, plots
from tests.tracking.builders import model_file, result_for


@pytest.mark.filterwarnings("error")
def test_each_plot_is_drawn_whatever_the_names_hold(result, tmp_path):
    paths = write_plots(result, tmp_path)
    assert [path.name for path in paths] == ["tradeoff.png", "classes.png", "layers.png", "operators.png"]
    assert all(Image.open(path).convert("L").getextrema()[0] < 100 for path in paths)


def test_a_plot_without_data_is_left_out(tmp_path):
    assert list(plots.pngs(result_for(model_file(tmp_path)))) == ["tradeoff"]


def test_a_score_that_the_float_model_lacks_is_plotted_too(result):
    heights = [
        Image.open(io.BytesIO(plots.overview(results))).height
        for results in ([result], [result, result.model_copy(update={"metric": "sqnr_db"})])
    ]
    assert heights[1] == 2 * heights[0]


def test_the_same_result_gives_the_same_bytes(result):
    assert plots.overview([result]) == plots.overview([result])
    assert page.render([result]) == page.render([result])
