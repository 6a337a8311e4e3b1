"""A change to Octavo's own code reruns the stages that it affects."""

import subprocess
import sys
from pathlib import Path

import pytest

from octavo.pipeline import code_hashes
from octavo.pipeline.stamps import LIBRARIES


def covered(stage):
    return {
        path.relative_to(code_hashes.PACKAGE).as_posix()
        for path in code_hashes.own_files(f"octavo.pipeline.stages.{stage}")
    }


def test_every_module_that_a_stage_really_loads_is_covered():
    script = """if True:
        import importlib, sys
        for stage in sys.argv[1:]:
            for name in [name for name in sys.modules if name.startswith("octavo")]:
                del sys.modules[name]
            importlib.import_module(f"octavo.pipeline.stages.{stage}")
            print(stage, *(m.__file__ for name, m in sys.modules.items() if name.startswith("octavo.")), sep="\\t")
    """
    lines = subprocess.run(
        [sys.executable, "-c", script, *LIBRARIES], capture_output=True, text=True, check=True
    ).stdout
    loaded = {stage: set(map(Path, files)) for stage, *files in (line.split("\t") for line in lines.splitlines())}
    assert set(loaded) == set(LIBRARIES)
    for stage, files in loaded.items():
        assert files <= code_hashes.own_files(f"octavo.pipeline.stages.{stage}")


@pytest.mark.parametrize(
    ("stage", "file"),
    [
        ("train", "pytorch/training.py"),  # imported lazily
        ("fetch", "pytorch/exporter.py"),
        ("quantize", "quantizer/stock.py"),
        ("benchmark", "runtimes/tiny/runner.py"),  # named in a registry
        ("benchmark", "runtimes/tiny/worker.py"),  # run in another process
        ("evaluate", "tasks/detect.py"),
        ("data", "datasets/imagenet.txt"),
    ],
)
def test_code_that_is_loaded_late_is_covered_too(stage, file):
    assert file in covered(stage)


def test_the_reports_templates_are_covered():
    assert any(file.startswith("report/templates/") for file in covered("report"))


@pytest.mark.parametrize("stage", ["data", "train", "export", "benchmark"])
def test_a_change_to_the_quantizer_leaves_other_stages_alone(stage):
    assert not any(file.startswith("quantizer/") for file in covered(stage))


def test_a_users_package_is_followed_through_relative_imports(tmp_path):
    (tmp_path / "zoo/parts").mkdir(parents=True)
    for name, text in {
        "__init__": "",
        "nets": "from .parts import stem",
        "parts/stem": "from .. import sizes",
        "sizes": "",
    }.items():
        (tmp_path / f"zoo/{name}.py").write_text(text)
    before = code_hashes.users("zoo.nets:build", (tmp_path,))
    (tmp_path / "zoo/sizes.py").write_text("WIDTH = 2")
    assert code_hashes.users("zoo.nets:build", (tmp_path,)) != before
