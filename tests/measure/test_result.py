import json
from pathlib import Path

import pytest

from octavo.measure.result import Result

SAMPLES = Path(__file__).parents[1] / "formats"


@pytest.mark.parametrize("release", ["v1", "v2"])
@pytest.mark.parametrize(
    ("stored", "read"), [("pass", "not verified"), ("undecided", "not verified"), ("fail", "fail")]
)
def test_an_earlier_releases_result_on_stand_ins_never_reads_as_passing(tmp_path, release, stored, read):
    old = json.loads((SAMPLES / release / "result.json").read_text())
    old["evaluation_data"]["stand_in"] = True
    old["verdict"] |= {"status": stored, "verified": False, "eligible": False, "summary": "As it was stored."}
    (tmp_path / "result.json").write_text(json.dumps(old))
    verdict = Result.load(tmp_path / "result.json").verdict
    assert verdict.status == read
    assert verdict.summary.startswith("As it was stored." if stored == "fail" else "Not verified")
    assert len(verdict.checks) == len(old["verdict"]["checks"])
