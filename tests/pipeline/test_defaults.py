"""The default models with their hosts in reach, on a loopback mirror, and without."""

import io
import tarfile

import numpy as np
import pytest
from PIL import Image

from octavo.config.params import Params
from octavo.config.reading import read_yaml
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Dataset
from octavo.gate.limits import default_limits
from octavo.models.schema import read_params
from octavo.pipeline import defaults, step
from octavo.pipeline.planned import PlannedModels
from octavo.pipeline.stages import publish
from tests.pipeline.projects import NET, REPOSITORY, Project, serving

SHIPPED = read_yaml(REPOSITORY / "params.yaml")


@pytest.fixture(autouse=True)
def nothing_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))


def archive(members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def cifar10(random):
    def batch():
        return b"".join(bytes([label]) + random.bytes(3072) for label in range(10))

    names = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
    classes = b"airplane\nautomobile\nbird\ncat\ndeer\ndog\nfrog\nhorse\nship\ntruck\n\n"
    members = {name: batch() for name in names} | {"batches.meta.txt": classes}
    return archive({f"cifar-10-batches-bin/{name}": content for name, content in members.items()})


def imagenette(random):
    def jpeg():
        Image.fromarray(random.integers(0, 256, (32, 40, 3), np.uint8)).save(file := io.BytesIO(), "JPEG")
        return file.getvalue()

    counts, synsets = {"train": 10, "val": 4}, ("n01440764", "n03888257")
    names = [
        f"{split}/{synset}/{synset}_{n}.JPEG" for split in counts for synset in synsets for n in range(counts[split])
    ]
    table = "path,noisy_labels_0,is_valid\n" + "".join(f"{n},{n.split('/')[1]},{n[0] == 'v'}\n" for n in names)
    members = {name: jpeg() for name in names} | {"noisy_imagenette.csv": table.encode()}
    return archive({f"imagenette2-320/{name}": content for name, content in members.items()})


def test_the_shipped_parameters_list_every_global_key_with_its_default():
    listed = {key: value for key, value in SHIPPED.items() if key not in ("data", "models")}
    expected = Params().model_dump(mode="json", exclude={"data", "models"})
    expected["quant"]["per_channel"] = False
    expected["gate"] |= default_limits()
    assert listed == expected


def test_with_their_hosts_in_reach_both_real_layouts_are_split(tmp_path, monkeypatch):
    models = {"cifar": SHIPPED["models"]["cifar"], "net": NET | {"data": "imagenet"}}
    project, random = Project.with_net(tmp_path, data=SHIPPED["data"], models=models), np.random.default_rng(0)
    with serving({"cifar-10-binary.tar.gz": cifar10(random), "imagenette2-320.tgz": imagenette(random)}) as url:
        monkeypatch.setenv("OCTAVO_MIRROR", url)
        project.plan()
        for name in models:
            step.run(project.workspace, name, "data")

    # The mirror is gone now, and what is cached needs no host.
    project.plan()
    planned = PlannedModels.load(project.workspace.model_list)
    assert not planned.skipped and not planned.models["net"].notes
    sets = [("cifar", "train"), ("cifar", "evaluation"), ("net", "calibration"), ("net", "evaluation")]
    found = [Dataset.load(tmp_path / f"data/built/{name}/{purpose}.json", tmp_path) for name, purpose in sets]
    assert [len(images) for images in found] == [50, 10, 20, 8]
    assert found[1].classes[3] == "cat"


def test_without_its_host_imagenet_gives_way_to_photographs_and_says_so_everywhere(tmp_path, caplog, capsys):
    models = {"net": NET | {"data": "imagenet", "gate": {"min_sqnr": 0}}}
    project = Project.with_net(tmp_path, data=SHIPPED["data"], models=models)
    project.run_stages()
    publish.run(project.workspace)

    result = project.result("net")
    assert (result.metric, result.verdict.verified, result.verdict.status) == ("sqnr_db", False, "not verified")
    assert '"verdict": "not verified"' in (tmp_path / "metrics.json").read_text()
    assert "flips" not in result.evaluation.quantized.metrics
    assert len(project.versions()) == 1 and project.champions() == {}
    version = project.client().get_model_version("net", "1")
    page = project.workspace.page.read_text()
    for told in (caplog.text, capsys.readouterr().out, page, str(project.runs()[0].data.tags), version.description):
        assert "Connection refused" in told
        assert "-S data.imagenet.source=" in told


def test_a_source_that_the_user_named_never_falls_back(tmp_path):
    project = Project.with_net(tmp_path, models={"net": {"data": "http://127.0.0.1:9/imagenette2-320.tgz"}})
    with pytest.raises(OctavoError, match=r"models\.net: could not download .*Connection refused"):
        project.run_stages()
    assert not project.workspace.output("net", "data").exists()


def test_only_default_sources_are_probed(monkeypatch):
    asked = []
    monkeypatch.setattr(defaults, "unreachable", lambda sources: asked.extend(sources) or {})
    params = read_params(REPOSITORY / "params.yaml")
    assert all(choice.data and not choice.note for choice in defaults.choose(params).values())
    assert sorted(source.partition("://")[0] for source in asked) == ["hf", "https", "https"]

    asked.clear()
    defaults.choose(Params(models={"mine": params.models["resnet18"].model_copy(update={"data": "photos"})}))
    assert asked == []
