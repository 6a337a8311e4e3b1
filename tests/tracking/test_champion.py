import getpass
import json

import pytest

from octavo.commands.store import compare, moves, promote
from octavo.core.errors import OctavoError
from octavo.jobs.publish import publish
from octavo.measure.makers.base import ToolCheck
from octavo.quantizer.model_file import ModelFile
from octavo.tracking.registry.champion import Contest
from octavo.tracking.registry.pull import pull
from octavo.tracking.registry.rule import beats
from octavo.tracking.runs import identity
from octavo.tracking.runs.measurement import Measurement
from tests.tracking.builders import all_runs, around, model_file, put, result_for


@pytest.mark.parametrize(
    ("challenger", "speedup", "wins"),
    [
        ({"top1": 80.4}, around(0.5, 0.1), True),  # better, though slower
        ({"top1": 79.6}, around(4.0, 0.1), False),  # worse, though faster
        ({"top1": 80.2}, around(0.9, 0.05), False),  # level, and slower
        ({"top1": 79.8}, around(1.2, 0.1), True),  # level, and faster
        ({"top1": 79.8}, around(1.2, 0.3), False),  # level, and the timer can't tell
        ({}, around(1.01, 0.002), False),  # no more than two loads of one file differ by
        ({"speedup": 9.0}, None, False),  # timed at different times
        ({"top1": 81.0, "float_model": "retrained"}, None, False),  # unpaired, so one point is level
        ({"top1": 84.0, "float_model": "retrained"}, None, True),
    ],
)
def test_a_better_score_wins_and_speed_breaks_a_tie(tmp_path, challenger, speedup, wins):
    file = model_file(tmp_path)
    ours, theirs = Measurement.of(result_for(file, **challenger)), Measurement.of(result_for(file))
    assert beats(ours, theirs, "version 1", speedup=speedup and (lambda: speedup))[0] is wins


def test_fewer_flips_are_better(tmp_path):
    holder = Measurement.of(result_for(model_file(tmp_path))).model_copy(update={"higher_is_better": False, "score": 5})
    assert beats(holder.model_copy(update={"score": 3}), holder, "version 1")[0]
    assert not beats(holder.model_copy(update={"score": 7}), holder, "version 1")[0]


def test_a_failing_or_unverified_file_is_logged_with_its_reason_and_takes_no_alias(root, client):
    failed = put(root, 0, status="fail")
    assert (failed.champion, "loses 9 points" in failed.note) == (None, True)
    assert put(root, 1, stand_in=True).champion is None
    assert put(root, 2, status="undecided").champion is None
    assert len(all_runs(client)) == 3
    assert "loses 9 points" in client.get_model_version("net", "1").tags["reason"]
    unverified = {"accuracy": "accuracy not verified", "note": "The data host was out of reach."}
    assert unverified.items() <= client.get_model_version("net", "2").tags.items()

    assert put(root, 3, status="undecided", eligible=True).champion == 4
    assert client.get_model_version("net", "4").tags["verdict"] == "undecided"


def test_the_alias_moves_only_to_a_better_version(root):
    assert [put(root, seed, top1=top1).champion for seed, top1 in enumerate([80, 79, 81, 80.5])] == [1, 1, 3, 3]


@pytest.mark.parametrize("change", [{"data": "others"}, {"cpu": "Laptop"}, {"float_model": "retrained"}, {"batch": 8}])
def test_a_champion_measured_otherwise_is_measured_again_in_one_run_and_the_better_wins(root, change):
    put(root, 0)
    assert put(root, 1, top1=85, champion_scores=90, **change).champion == 1  # its old 80 would have lost
    assert put(root, 2, top1=86, champion_scores=90, **change).champion == 1
    (again,) = [row for row in compare() if row.verdict == "measured again"]
    assert (again.version, again.metrics["top1"], again.metrics["new_speedup"]) == (1, 90, 1)
    first, second, *_ = compare()
    assert (again.data_sha256, again.machine) == (second.data_sha256, second.machine)
    assert again.float_weights == first.float_weights
    assert put(root, 3, top1=70, champion_scores=60, **change).champion == 4  # its old 80 would have won


def test_speeds_from_two_different_times_move_no_alias(root):
    put(root, 0, speedup=1.5)
    file = model_file(root, 1)
    faster = publish(result_for(file, speedup=3), ModelFile(file), "net", root=root)
    assert (faster.champion, "not timed together" in faster.note) == (1, True)


def test_a_champion_whose_file_is_gone_stays_and_the_promote_command_is_given(root):
    put(root, 0)
    next(root.glob("mlartifacts/**/model.onnx")).unlink()
    second = put(root, 1, top1=99, data="others")
    assert (second.champion, "version 1 can't be fetched" in second.note) == (1, True)
    assert "octavo promote net/2 --why" in second.note


@pytest.mark.parametrize(("champion_scores", "champion"), [(80.5, 2), (90, 1)])
def test_a_champion_that_an_earlier_release_scored_on_its_calibration_images_must_prove_better(
    root, client, champion_scores, champion
):
    run_id = put(root, 0).run_id
    stored = json.loads(client.get_run(run_id).data.tags["octavo.standing"])
    del stored["machine"]
    client.set_tag(run_id, "octavo.standing", json.dumps(stored))
    client.set_tag(run_id, "note", "Scored on the calibration images, since no others were left.")
    assert compare()[0].verdict == "not verified"
    assert put(root, 1, champion_scores=champion_scores).champion == champion


def test_a_champion_scored_again_on_new_data_can_be_beaten_there(root):
    put(root, 0)
    put(root, 0, data="others", top1=60)
    assert put(root, 1, data="others", top1=61).champion == 2


def test_a_promoted_stand_in_yields_to_a_verified_file(root):
    put(root, 0, stand_in=True, data="crops")
    promote("net/1", "nothing else yet")
    assert put(root, 1).champion == 2


def test_a_failing_measurement_neither_unseats_nor_relabels_the_champion(root, client):
    put(root)
    again = put(root, data="wrong labels", status="fail", top1=10)
    assert (again.champion, "earlier measurement" in again.note) == (1, True)
    assert client.get_model_version("net", "1").tags["top1"] == "80.00"


def vela(status="pass", ram_kb=None):
    return (ToolCheck(tool="vela", title="Vela", status=status, sentence="", ram_kb=ram_kb),)


@pytest.mark.parametrize(
    ("first", "second", "limit", "why"),
    [
        ({"size": 200}, {"size": 100}, {"max_file_kb": 0.15}, "over gate.max_file_kb (0.2 against 0.15)"),
        ({"size": 200}, {"size": 100}, {"max_size": 0.2}, "over gate.max_size"),
        ({"tools": vela(ram_kb=300)}, {"tools": vela(ram_kb=200)}, {"max_ram_kb": 256}, "(300 against 256)"),
        ({"size": 150}, {"size": 100}, {"max_file_kb": 0.15}, None),
        ({"tools": vela(ram_kb=300)}, {"tools": vela("undecided")}, {"max_ram_kb": 256}, None),  # not known to fit
    ],
)
def test_a_champion_over_a_new_limit_gives_way_to_a_worse_file_within_it(root, first, second, limit, why):
    put(root, 0, **first)
    worse = put(root, 1, top1=79, gate=limit, **second)
    assert (worse.champion, worse.target_champion) == ((2, 2) if why else (1, 1))
    assert (why or "scores worse") in worse.note


def test_a_champion_that_its_makers_tool_refuses_gives_way_to_a_worse_file_that_it_accepts(root):
    put(root, 0, tools=vela("undecided"))
    assert put(root, 0, tools=vela("fail"), status="fail").champion == 1
    put(root, 0, tools=vela("undecided"), cpu="Laptop")  # where the tool is missing, the refusal stands
    assert put(root, 1, top1=79, tools=vela("undecided")).champion == 1
    accepted = put(root, 2, top1=79, tools=vela())
    assert (accepted.champion, "version 1 is refused by Vela" in accepted.note) == (3, True)


def test_a_file_that_was_promoted_stays_though_it_is_over_a_limit(root):
    limit = {"max_file_kb": 0.15}
    put(root, 0, size=200, gate=limit, status="fail")
    promote("net/1", "the next board has more flash")
    assert put(root, 1, top1=79, size=100, gate=limit).champion == 1


def test_a_file_that_passes_at_last_loses_its_old_reason(root, client):
    put(root, data="wrong labels", status="fail", top1=10)
    assert put(root).champion == 1
    version = client.get_model_version("net", "1")
    assert (version.tags["verdict"], "reason" in version.tags) == ("pass", False)
    assert "Verdict: pass" in version.description


def test_a_promotion_records_who_and_why_and_outlasts_a_repeat(root, client, monkeypatch, caplog):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(root / "none"))
    put(root, 0)
    put(root, 1, status="fail", top1=70)
    move = promote("net/2", "the board has 1 MB")
    assert (move.version, move.previous, move.who) == (2, 1, getpass.getuser())
    assert "loses 9 points" in caplog.text
    assert client.get_model_version("net", "2").tags["promoted_why"] == "the board has 1 MB"
    assert put(root, 0).champion == pull("net", "out.onnx").version == 2
    assert promote("net/2", "again") is None
    assert [(past.version, past.why) for past in moves("net")] == [(1, "there was no champion"), (2, move.why)]


def test_rollbacks_go_further_back_each_time_and_skip_deleted_versions(root, client):
    for seed in range(4):
        put(root, seed, top1=80 + seed)
    client.delete_model_version("net", "2")
    assert [promote("net", None, rollback=True).version for _ in range(2)] == [3, 1]
    with pytest.raises(OctavoError, match="no earlier champion"):
        promote("net", None, rollback=True)
    assert put(root, 3, top1=83).champion == 1


def test_a_rollback_undoes_a_move_made_in_the_ui(root, client):
    put(root, 0)
    put(root, 1, top1=70)
    client.set_registered_model_alias("net", "champion", "2")
    assert promote("net", None, rollback=True).version == 1


@pytest.mark.parametrize(
    ("reference", "why", "rollback", "message"),
    [
        ("net", "x", False, "expected a version"),
        ("net/1", " ", False, "--why"),
        ("net/1", None, True, "finds the version itself"),
        ("net/9", "x", False, "no version 9"),
    ],
)
def test_a_promotion_that_is_unclear_is_refused(root, reference, why, rollback, message):
    put(root)
    with pytest.raises(OctavoError, match=message):
        promote(reference, why, rollback=rollback)


@pytest.mark.parametrize("alias", ["champion", "champion-portable"])
def test_a_better_version_crowned_elsewhere_at_the_same_moment_keeps_the_alias(root, client, monkeypatch, alias):
    put(root, 0)
    judge = Contest._judge

    def interleaved(contest, *arguments):
        outcome = judge(contest, *arguments)
        if contest.alias != alias:
            return outcome
        monkeypatch.setattr(Contest, "_judge", judge)
        put(root, 2, top1=90)  # after version 2 has beaten version 1, and before it takes the alias
        return outcome

    monkeypatch.setattr(Contest, "_judge", interleaved)
    assert put(root, 1, top1=85).champion == 3
    assert aliases(client) == {"champion": 3, "champion-portable": 3}


VNNI = {"target": "x86-vnni"}


def aliases(client):
    return {alias: int(version) for alias, version in client.get_registered_model("net").aliases.items()}


def test_the_champion_keeps_its_target_and_each_target_has_its_own(root, client):
    put(root, 0)
    faster = put(root, 1, speedup=4, quant=VNNI)
    assert "version 1 was made for portable" in faster.note and "It is champion-x86-vnni" in faster.note
    put(root, 2, speedup=3, quant=VNNI)
    assert aliases(client) == {"champion": 1, "champion-portable": 1, "champion-x86-vnni": 2}
    assert pull("net@champion-x86-vnni", "out.onnx").version == 2

    put(root, 3, top1=85, quant=VNNI | {"engine": "onnxruntime"})  # which ignores the target
    assert aliases(client) == {"champion": 4, "champion-portable": 4, "champion-x86-vnni": 2}

    client.delete_model_version("net", "4")
    assert put(root, 1, speedup=4, quant=VNNI).champion is None


def test_a_promotion_moves_the_targets_alias_too_or_that_alone(root, client, caplog):
    for seed, quant in enumerate([{}, VNNI, VNNI]):
        put(root, seed, quant=quant)
    promote("net/3", "it is smaller", alias="champion-x86-vnni")
    assert aliases(client) == {"champion": 1, "champion-portable": 1, "champion-x86-vnni": 3}
    promote("net/2", "every server has VNNI")
    assert aliases(client) == {"champion": 2, "champion-portable": 1, "champion-x86-vnni": 2}
    assert "net/2 is made for x86-vnni, and the last champion for portable" in caplog.text
    assert [move.version for move in moves("net", alias="champion-x86-vnni")] == [2, 3, 2]
    with pytest.raises(OctavoError, match="net/1 can be champion or champion-portable"):
        promote("net/1", "why not", alias="champion-x86-vnni")


def test_a_store_without_the_targets_aliases_gets_them_for_its_best_files(root, client):
    for seed, (top1, quant) in enumerate([(80, {}), (70, {}), (80, VNNI), (70, VNNI)]):
        put(root, seed, top1=top1, quant=quant)
    before = aliases(client)
    for alias in ("champion-portable", "champion-x86-vnni"):
        client.delete_registered_model_alias("net", alias)
    put(root, 1, top1=70)
    put(root, 3, top1=70, quant=VNNI)
    assert aliases(client) == before == {"champion": 1, "champion-portable": 1, "champion-x86-vnni": 3}


def test_only_a_file_that_the_user_made_anew_undoes_a_promotion(root, client, monkeypatch):
    put(root, 0)
    put(root, 1, top1=70, quant={"per_channel": False})
    promote("net/2", "the board wants one scale a tensor")
    assert "this file is not new" in put(root, 0, gate={"max_drop": 2}).note

    monkeypatch.setattr(identity, "build", lambda: "a later release")
    assert "made again after an upgrade" in put(root, 2, top1=82).note
    put(root, 0, top1=81)
    assert aliases(client) == {"champion": 2, "champion-portable": 2}
    assert put(root, 3, top1=83, float_model="retrained").champion == 4
