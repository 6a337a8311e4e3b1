import pytest

from octavo.tracking.registry.rival import rivals
from tests.tracking.builders import model_file, put, result_for


@pytest.mark.parametrize(("float_model", "shown"), [("float", True), ("retrained", False)])
def test_without_labels_a_change_from_the_champion_is_shown_only_for_the_same_float_weights(root, float_model, shown):
    put(root, 0)
    result = result_for(model_file(root, 1), float_model=float_model)
    result.evaluation.drops.clear()
    assert (rivals([result], root)["net"].measured is not None) is shown
