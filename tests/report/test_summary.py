import pytest

from octavo.measure.result import Trial
from octavo.report import summary, words
from tests.tracking.builders import around, model_file, result_for


def test_a_row_holds_the_figures_and_a_name_is_not_markup(tmp_path, capsys):
    result = result_for(model_file(tmp_path), status="fail").model_copy(update={"name": "[/red]net"})
    summary.show([result], {"cifar": "cifar is skipped."})
    lines = capsys.readouterr().out.splitlines()
    assert lines[2].split() == ["[/red]net", "top-1", "80.5%", "80.0%", "5", "ms", "2.00×", "0.25×", "fails"]
    assert lines[-2:] == ["[/red]net: The verdict is fail.", "cifar is skipped."]


def test_a_stand_in_is_never_shown_as_a_pass_and_its_note_comes_once(tmp_path, capsys):
    result = result_for(model_file(tmp_path), stand_in=True)
    summary.show([result.model_copy(update={"notes": (result.evaluation_data.note,)})])
    shown = capsys.readouterr().out
    assert "not verified" in shown
    assert shown.count("The data host was out of reach.") == 1


@pytest.mark.parametrize(
    ("ms", "text"), [(0.0123, "12.3 µs"), (0.9996, "1 ms"), (12.34, "12.3 ms"), (999.7, "1.00 s"), (61234, "61.23 s")]
)
def test_a_time_has_the_unit_that_suits_it(ms, text):
    assert words.duration(ms) == text


@pytest.mark.parametrize(("count", "text"), [(26_627, "26.6 kB"), (999_700, "1.00 MB"), (46_750_000, "46.8 MB")])
def test_a_size_has_the_unit_that_suits_it(count, text):
    assert words.size(count) == text


def test_a_trial_that_was_chosen_for_want_of_a_better_says_that_it_missed(tmp_path, capsys):
    found = {"metric": "flips", "score": around(20, 2), "speedup": 1.5, "size_ratio": 0.3}
    trial = Trial(integer_layers=3, keeps_limits=False, chosen=True, **found)
    summary.show([result_for(model_file(tmp_path)).model_copy(update={"trials": (trial,)})])
    assert "(chosen, but missed): changed answers 20 (18 to 22); at most 15." in capsys.readouterr().out
