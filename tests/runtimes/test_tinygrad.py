import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from octavo import runtimes
from octavo.runtimes import machine
from octavo.runtimes.base import CannotRun
from octavo.runtimes.feeds import random_feed
from octavo.runtimes.ort.runner import exact_runner
from octavo.runtimes.tiny import guard
from octavo.runtimes.tiny.agreement import disagreement
from octavo.runtimes.tiny.process import cpu_key
from octavo.runtimes.tiny.runner import trim
from tests.runtimes.builders import Graph, beyond_tinygrad, convolution, dense
from tests.runtimes.cache import empty_cache  # noqa: F401

posix = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def rows(count, seed=0):
    return {"x": np.random.default_rng(seed).random((count, 8), np.float32)}


def expected(path, feed):
    with runtimes.load(path) as runner:
        return runner.run(feed)[0]


def test_it_needs_no_compiler_on_the_path_and_ignores_an_unused_domain(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "a cache é"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", "no-such-compiler")
    path = dense(tmp_path / "m.onnx", domains=["com.example.unused"])
    with runtimes.load(path, "tinygrad") as runner:
        np.testing.assert_allclose(runner.run(rows(1))[0], expected(path, rows(1)), atol=1e-6)


def test_outputs_outlive_the_next_run_and_a_short_batch_is_padded(tmp_path):
    path = dense(tmp_path / "m.onnx")
    feeds = [rows(4, seed=1), rows(4, seed=2), rows(3, seed=3)]
    with runtimes.load(path, "tinygrad") as runner:
        answers = [runner.run(feed)[0] for feed in feeds]
        assert len(runner.programs) == 1
        worker = runner.worker.process.pid
    assert not psutil.pid_exists(worker)
    for feed, answer in zip(feeds, answers, strict=True):
        np.testing.assert_allclose(answer, expected(path, feed), atol=1e-6)


def test_the_jit_is_cached_by_content_and_a_damaged_one_is_compiled_again(tmp_path):
    def program(name, factor):
        (tmp_path / name).mkdir()
        beside = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
        with runtimes.load(dense(tmp_path / name / "m.onnx", factor, **beside), "tinygrad") as runner:
            return runner.compile(rows(1))

    first, same, other = program("first", 2), program("same", 2), program("other weights", 3)
    assert (first.cached, same.cached, other.cached) == (False, True, False)
    assert (same.kernels, same.flops) == (first.kernels, first.flops)
    first.file.write_bytes(first.file.read_bytes()[:100])
    assert not program("damaged", 2).cached


def test_a_replay_that_disagrees_with_onnx_runtime_is_refused_and_forgotten(tmp_path):
    files = []
    for factor in (5, 6):
        with runtimes.load(dense(tmp_path / f"{factor}.onnx", factor), "tinygrad") as runner:
            files.append(runner.compile(rows(1)).file)
    files[0].replace(files[1])
    with (
        runtimes.load(tmp_path / "6.onnx", "tinygrad") as runner,
        pytest.raises(CannotRun, match=r'"y" differs .* 16.7%'),
    ):
        runner.time(rows(1), 1)
    assert not files[1].exists()


def test_an_8_bit_model_may_differ_by_a_step_but_not_give_another_inputs_answer(tmp_path):
    with runtimes.load(convolution(tmp_path / "m.onnx", quantized=True)) as runner:
        feed = random_feed(runner.inputs)
        (right,), stale = runner.run(feed), runner.run(random_feed(runner.inputs, seed=1))
        assert disagreement(runner, feed, [right * 1.02], "8-bit") is None
        assert "differs" in disagreement(runner, feed, stale, "8-bit")
        assert "differs" in disagreement(runner, feed, [right * np.nan], "8-bit")
        assert "is 16×10×10" in disagreement(runner, feed, [right[0]], "8-bit")


@posix
@pytest.mark.parametrize("without", ["", "avx512f,avxvnni", "avx2"] if "avx2" in machine.features() else [""])
def test_threads_share_a_model_with_any_dot_product_or_none(tmp_path, monkeypatch, without):
    monkeypatch.setenv("OCTAVO_TINYGRAD_WITHOUT", without)
    path = convolution(tmp_path / "m.onnx", quantized=True)
    with runtimes.load(path, "tinygrad", threads=3) as runner, exact_runner(path) as reference:
        for seed in range(3):
            feed = random_feed(runner.inputs, 2, seed=seed)
            np.testing.assert_allclose(runner.run(feed)[0], reference.run(feed)[0], atol=1e-4)
        program = runner.compile(feed)
        assert (runner.threads, program.cached) == (3, False)
        assert program.kernels > 2
    has_dot_product = without != "avx2" and {"avx2", "asimddp"} & set(machine.features())
    assert (b"integer_conv" in program.file.read_bytes()) == bool(has_dot_product)


def test_a_saved_jit_refuses_a_cpu_that_lacks_its_instructions(tmp_path):
    assert pickle.loads(guard.dumps("a JIT", guard.needed_here())) == "a JIT"
    with pytest.raises(RuntimeError, match="needs a CPU with avx1024"):
        pickle.loads(guard.dumps("a JIT", [*guard.needed_here(), "avx1024"]))
    with runtimes.load(dense(tmp_path / "m.onnx"), "tinygrad") as runner:
        saved = runner.compile(rows(1)).file.read_bytes()
    script = "import pickle, platform, sys; platform.machine = lambda: 'abacus'; pickle.load(sys.stdin.buffer)"
    elsewhere = subprocess.run([sys.executable, "-c", script], input=saved, capture_output=True, check=False)
    assert b"This JIT needs a CPU with" in elsewhere.stderr


def test_cpus_with_other_instructions_share_no_cache(monkeypatch):
    here, flags = cpu_key(), machine.features()
    monkeypatch.setattr(machine, "features", lambda: [*flags, "avx1024"])
    assert cpu_key() != here


def test_a_missing_operator_is_named(tmp_path):
    runner = runtimes.load(beyond_tinygrad(tmp_path / "m.onnx"), "tinygrad")
    with runner, pytest.raises(CannotRun, match=r"it lacks the operator Det\.$"):
        runner.run(random_feed(runner.inputs))


def test_an_unknown_device_is_named(tmp_path):
    runner = runtimes.load(dense(tmp_path / "m.onnx"), "tinygrad", device="abacus")
    with runner, pytest.raises(CannotRun, match='"ABACUS" did not open: there is no such device'):
        runner.run(rows(1))


@posix
@pytest.mark.parametrize(("sent", "message"), [("SIGSEGV", r"died \(SIGSEGV\)"), ("SIGSTOP", r"no answer in 0\.2 s")])
def test_a_crash_or_a_hang_ends_the_worker_alone(tmp_path, sent, message):
    with runtimes.load(dense(tmp_path / "m.onnx"), "tinygrad") as runner:
        runner.run(rows(4))
        runner.time_limit_s = 0.2 if sent == "SIGSTOP" else 60
        runner.worker.process.send_signal(getattr(signal, sent))
        with pytest.raises(CannotRun, match=message):
            runner.run(rows(4))


@posix
def test_the_worker_ends_when_its_parent_is_killed(tmp_path):
    script = (
        "import sys, numpy; from octavo import runtimes\n"
        "runner, feed = runtimes.load(sys.argv[1], 'tinygrad'), {'x': numpy.ones((4, 8), 'f')}\n"
        "runner.run(feed); print(runner.worker.process.pid, flush=True); runner.time(feed, 10**9)"
    )
    with subprocess.Popen([sys.executable, "-c", script, dense(tmp_path / "m.onnx")], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    _, alive = psutil.wait_procs([worker], timeout=20)
    running = [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    for process in running:
        process.kill()
    assert not running


def test_beam_search_compiles_its_own_jit_with_the_same_answer(tmp_path):
    graph = Graph()
    graph.output(graph.Relu(graph.input("x", [1, 2])))
    feed = {"x": np.float32([[-1, 2]])}
    with runtimes.load(graph.save(tmp_path / "m.onnx"), "tinygrad", beam=1) as runner:
        assert runner.run(feed)[0].tolist() == [[0, 2]]
        searched = runner.compile(feed).file.read_bytes()
    with runtimes.load(tmp_path / "m.onnx", "tinygrad") as runner:
        plain = runner.compile(feed)
    assert not plain.cached
    assert plain.file.read_bytes() != searched


def test_the_cache_drops_the_jits_used_longest_ago(tmp_path):
    for age, name in enumerate(["new", "old", "older", "used"]):
        (tmp_path / f"{name}.jit").write_bytes(bytes(10))
        os.utime(tmp_path / f"{name}.jit", (1000 - age, 1000 - age))
    trim(tmp_path, tmp_path / "used.jit", limit=25)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["new", "used"]
