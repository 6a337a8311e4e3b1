import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from octavo import runtimes
from octavo.commands.bench import bench
from octavo.core.errors import OctavoError
from octavo.jobs.benchmark import benchmark
from octavo.measure.benchmark import Benchmark
from octavo.measure.timing import Timing, Untimed
from octavo.quantizer.model_file import ModelFile
from octavo.runtimes.tiny.process import compiler
from tests.runtimes.builders import Graph, beyond_tinygrad, convolution, dense
from tests.runtimes.cache import empty_cache  # noqa: F401


def octavo_bench(*arguments):
    command = [sys.executable, "-c", "from octavo.cli.main import main; main()", "bench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_json_is_a_list_with_a_row_for_each_model(tmp_path):
    models = dense(tmp_path / "a.onnx"), convolution(tmp_path / "b.onnx", shape=("n", 16, "h", "w"))
    done = octavo_bench(*models, "--runs", 5, "--threads", 2, "--shape", "x=1,16,12,12", "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert "takes batch×8, received 1×16×12×12" in done.stderr
    convolution(models[0], quantized=True)
    done = octavo_bench(*models, "--runs", 5, "--threads", 2, "--shape", "x=3x16x12x12", "--target-ms", 2, "--json")
    rows = json.loads(done.stdout)
    assert [(row["model"], row["runtime"], row["runs"], row["threads"], row["batch"]) for row in rows] == [
        (str(model), "onnxruntime", 5, 2, 3) for model in models
    ]
    assert all(0 < row["p50_ms"] <= row["p90_ms"] <= row["p99_ms"] and row["mean_ms"] > 0 for row in rows)
    assert rows[1]["gflops_needed"] == pytest.approx(3 * 2 * 10 * 10 * 16 * 16 * 10 / 2e6)


def test_the_table_keeps_brackets_in_a_name(tmp_path):
    done = octavo_bench(dense(tmp_path / "[bold]m.onnx"), "--runs", 2)
    assert "[bold]m.onnx on onnxruntime (CPU, 1 thread, batch 1): 2 runs." in done.stdout


def test_any_inputs_get_random_values_of_their_type(tmp_path):
    graph = Graph()
    words = graph.Gather(graph.floats(2, 4), graph.input("tokens", ["n", "length"], "int64"))
    graph.output(
        graph.Where(graph.input("keep", [], "bool"), words, graph.Cast(graph.input("b", [4], "float16"), to=1))
    )
    rows = bench([graph.save(tmp_path / "m.onnx")], runtime="all", runs=2, shapes={"tokens": [2, 5]})
    assert [(type(row), row.runtime, row.batch) for row in rows] == [(Timing, name, 2) for name in runtimes.RUNTIMES]


def test_a_missing_operator_is_named_and_the_other_runtime_is_still_timed(tmp_path):
    timed, untimed = bench([beyond_tinygrad(tmp_path / "m.onnx")], runtime=["onnxruntime", "tinygrad"], runs=2)
    assert (type(timed), type(untimed)) == (Timing, Untimed)
    assert "lacks the operator Det" in untimed.error


def test_a_model_too_large_for_size_one_says_which_flag_to_give(tmp_path):
    with pytest.raises(OctavoError, match="try --shape x=N,16,N,N"):
        bench([convolution(tmp_path / "m.onnx", shape=("n", 16, "h", "w"))])


def test_tinygrad_reports_its_work_and_saves_a_jit_that_runs_without_octavo(tmp_path):
    model = dense(tmp_path / "m.onnx", factor=7)
    (row,) = bench([model], runs=4, target_ms=0.5, save_jit=tmp_path / "m.pkl")
    assert (row.runtime, row.jit_cached) == ("tinygrad", False)
    assert 0 < row.enqueue_ms <= row.p50_ms
    assert row.kernels >= 1
    assert row.flops >= 2 * 8 * 4
    assert row.gflops_needed == pytest.approx(row.flops / 0.5e6)
    script = (
        "import pickle, sys; sys.modules['octavo'] = None; from tinygrad import Tensor\n"
        "print(pickle.load(open(sys.argv[1], 'rb'))(x=Tensor([[1.0] * 8]).realize())['y'].tolist())"
    )
    settings = os.environ | {"DEV": "CPU", "CC": str(compiler(tmp_path)), "CACHEDB": str(tmp_path / "kernels.db")}
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.pkl"], env=settings)
    with runtimes.load(model) as runner:
        np.testing.assert_allclose(json.loads(printed), runner.run({"x": np.ones((1, 8), np.float32)})[0], atol=1e-5)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"runs": 0}, "--runs: expected a number above 0"),
        ({"target_ms": float("nan")}, "--target-ms: expected a number above 0"),
        ({"runtime": "onnx"}, 'did you mean "onnxruntime"'),
        ({"runtime": "onnxruntime", "beam": 2}, "belong to tinygrad"),
        ({"save_jit": "m.onnx"}, "such as model.pkl"),
        ({"shapes": {"X": [1, 8]}}, 'no input "X"'),
    ],
)
def test_a_wrong_option_is_refused(tmp_path, asked, message):
    with pytest.raises(OctavoError, match=message):
        bench([dense(tmp_path / "m.onnx")], **asked)


def test_the_stage_writes_paired_rounds_and_profiles(tmp_path):
    files = [convolution(tmp_path / f"{kind}.onnx", kind) for kind in (False, True)]
    benchmark(files[0], ModelFile(files[1]), batch=2, runs=6).save(tmp_path / "out.json")
    found = Benchmark.model_validate_json((tmp_path / "out.json").read_text())
    assert len(found.reference.rounds_ms) == len(found.quantized.rounds_ms) == 6
    assert (found.quantized.batch, found.quantized.threads) == (2, 1)
    assert (found.reference_profile.integer_share, found.quantized_profile.integer_share) == (0, pytest.approx(0.9))
    assert (found.version, found.int8_gain > 0) == (2, True)


def test_the_stage_records_what_tinygrad_cannot_run(tmp_path):
    found = benchmark(dense(tmp_path / "a.onnx"), ModelFile(beyond_tinygrad(tmp_path / "b.onnx")), "tinygrad", runs=2)
    assert (found.reference.runs, found.quantized, found.int8_gain) == (2, None, None)
    assert "lacks the operator Det" in found.error


def test_every_real_file_is_timed_on_onnx_runtime(shared):
    # A voice detector refuses a random sampling rate, so it is timed on its own arrays in `test_arrays.py`.
    models = sorted(path for path in (shared / "models").glob("*.onnx") if path.stem != "silero_vad")
    assert [type(row) for row in bench(models, runs=1)] == [Timing] * len(models)


@pytest.mark.parametrize("name", ["mnist", "squeezenet_fp16", "mobilenetv2-7-quantized"])
def test_old_and_already_quantized_files_are_timed_on_tinygrad(shared, name):
    (row,) = bench([shared / "models" / f"{name}.onnx"], runtime="tinygrad", runs=1)
    assert row.kernels > 3


def test_a_model_that_does_not_load_gets_its_row_and_the_others_are_timed(tmp_path):
    good, strange = dense(tmp_path / "good.onnx"), onnx.load(dense(tmp_path / "strange.onnx"))
    strange.graph.node[0].domain = "vendor"
    strange.opset_import.append(onnx.helper.make_opsetid("vendor", 1))
    onnx.save(strange, tmp_path / "strange.onnx")
    untimed, timed = bench([tmp_path / "strange.onnx", good], runs=2)
    assert "vendor" in untimed.error
    assert timed.runs == 2
