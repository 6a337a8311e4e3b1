import json
from pathlib import Path

import onnx
from pydantic import create_model

from octavo.config.spec import Quant
from octavo.config.stable import needs_later_keys, stable_json
from octavo.graph import metadata

FIRST = Path(__file__).parents[1] / "formats" / "v1" / "model.onnx"


def test_the_metadata_of_the_first_release_is_written_again_to_the_byte():
    read = metadata.read(FIRST)
    assert stable_json(read) == metadata.properties(onnx.load(FIRST))["octavo"]
    assert not needs_later_keys(read)


def test_a_later_key_is_written_only_where_it_is_not_at_its_default():
    recipe = create_model("Quant", __base__=Quant, later=(int, 0))
    holder = create_model("Metadata", recipe=(recipe, ...))
    unset, changed = holder(recipe=recipe(later=0)), holder(recipe=recipe(later=1))
    assert stable_json(unset) == f'{{"recipe":{stable_json(Quant())}}}'
    assert json.loads(stable_json(changed))["recipe"]["later"] == 1
    assert (needs_later_keys(unset), needs_later_keys(changed)) == (False, True)
