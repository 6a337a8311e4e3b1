"""What every test shares: no outside host but the model hub, seeded properties, and the real files."""

import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    DVC_NO_ANALYTICS="1",
    RAY_USAGE_STATS_ENABLED="0",
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    NNCF_CI="1",
    ORT_DISABLE_TELEMETRY="1",
    OCTAVO_MIRROR="http://127.0.0.1:9",
)
os.environ.setdefault("OCTAVO_CACHE", str(Path(tempfile.gettempdir()) / "octavo-tests"))
os.environ.pop("MLFLOW_TRACKING_URI", None)
# Without bytecode every command would compile Octavo anew, and threads that spin starve the other test worker.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"

# A shell starts background jobs with Ctrl-C ignored, which the commands that tests interrupt would inherit.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

# What `make quick` runs: cheap tests of every package, by folder, file or the start of a test's name.
QUICK = (
    "config/",
    "core/",
    "datasets/",
    "gate/",
    "graph/",
    "jobs/test_data.py",
    "jobs/test_evaluate.py",
    "measure/",
    "models/",
    "report/",
    "sources/",
    "tasks/",
    "targets/test_tensorrt.py",
    "machine/test_machine_file.py::test_the_fit",
    "commands/test_evaluate.py",
    "cli/test_main.py::test_a_quantized_file",
    "cli/test_main.py::test_bad_input",
    "cli/test_main.py::test_help",
    "pipeline/test_dag.py",
    "pipeline/test_plan.py::test_a_parameter",
    "project/test_add.py",
    "pytorch/test_checkpoints.py",
    "quantizer/test_min_cut.py",
    "quantizer/test_ranges.py",
    "quantizer/test_rounding.py",
    "references/",
    "runtimes/test_feeds.py",
    "runtimes/test_machine.py",
    "runtimes/test_ort",
    "sweep/test_sweep.py::test_the_",
    "formats/test_samples.py",
    "tracking/test_champion.py::test_a_better_score",
    "tracking/test_pull.py::test_each_form",
)
# The few among those that take many seconds.
TOO_SLOW = (
    "commands/test_evaluate.py::test_ten_times",
    "formats/test_samples.py::test_a_stored_run",
    "measure/test_expected.py::test_a_good_file",
    "measure/test_intervals.py::test_map",
    "sources/test_hub.py",
    "sources/test_processors.py",
    "tasks/test_shapes.py::test_each_is_quantized",
)
# These files take minutes each. They start first, so that neither worker is left with one at the end.
LONGEST = ("sweep/", "tracking/", "references/", "quantizer/", "pipeline/", "cli/")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.removeprefix("tests/").startswith(LONGEST))
    for item in items:
        name = item.nodeid.removeprefix("tests/")
        if name.startswith(QUICK) and not name.startswith(TOO_SLOW) and "shared" not in item.fixturenames:
            item.add_marker(pytest.mark.quick)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "specs").is_dir():
        pytest.skip("needs the real models and data in ../shared")
    return folder


@pytest.fixture(scope="session", autouse=True)
def exact_kernels_on_every_cpu():
    """They have quirks of their own, which a test on a CPU with VNNI would otherwise never meet."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("octavo.runtimes.ort.session.sums_saturate", lambda: True)
        yield
