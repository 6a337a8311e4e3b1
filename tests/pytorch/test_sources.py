import argparse
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.datasets.images.preprocess import normalize
from octavo.jobs.export import export
from octavo.jobs.train import pixels, train
from octavo.models.resolve import resolve, resolve_spec
from tests.datasets.builders import data
from tests.graph.builders import noise, run

torch = pytest.importorskip("torch")

from safetensors.torch import save_file  # noqa: E402

from octavo.pytorch import checkpoint  # noqa: E402
from octavo.pytorch.cnn import small_cnn  # noqa: E402

NET = """
from torch import nn

class Net(nn.Module):
    def __init__(self, outputs=3, frozen=False):
        super().__init__()
        self.conv, self.norm, self.drop = nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Dropout()
        self.head, self.frozen = nn.Linear(2 * 6 * 6, outputs), frozen

    def forward(self, x):
        x = self.drop(self.norm(self.conv(x)).relu())
        return self.head(x.view(1 if self.frozen else x.size(0), -1))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NET)


def net(**arguments):
    exec(NET, names := {})
    return names["Net"](**arguments).eval()


def test_a_users_factory_and_checkpoint_export_alike_from_two_folders():
    module = net(outputs=4)
    torch.save({"epoch": 3, "state_dict": torch.nn.DataParallel(module).state_dict()}, "w.pth")
    Path("m.yaml").write_text("source: net.py:Net\nargs: {outputs: 4}\nweights: w.pth\npreprocess: {size: [8, 8]}")
    Path("other é").mkdir()
    for name in ("net.py", "w.pth", "m.yaml"):
        shutil.copy(name, "other é")
    first, second = export(resolve("m.yaml"), Path("a.onnx")), export(resolve("other é/m.yaml"), Path("b.onnx"))
    assert first.sha256 == second.sha256
    assert b"net.py" not in first.path.read_bytes()
    onnx.checker.check_model(first.path, full_check=True)
    x = noise(5, 3, 8, 8)
    np.testing.assert_allclose(run(first.path, x)[0], module(torch.from_numpy(x)).detach(), atol=1e-5)


def test_a_module_that_takes_one_image_gets_a_fixed_batch():
    found = resolve("net.py:Net", ["args.frozen=true", "preprocess.size=[8,8]"])
    assert onnx.load(found.path).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ([], "preprocess.size: net.py:Net needs one"),
        (["preprocess.size=[9,9]"], "does not run on an input of shape"),
        (["preprocess.size=[8,8]", "args.output=2"], "unexpected keyword argument 'output'"),
        (["preprocess.size=[8,8]", "weights=gone.pth"], "gone.pth does not exist"),
        (["preprocess.size=[8,8]", "train.epochs=1"], "dvc repro"),
    ],
)
def test_a_factory_that_cannot_be_exported_says_why(overrides, cause):
    with pytest.raises(OctavoError, match=cause):
        resolve("net.py:Net", overrides)


@pytest.mark.parametrize("form", ["plain", "safetensors", "lightning", "compiled", "legacy"])
def test_weights_load_as_people_save_them(form):
    state, path = net().state_dict(), Path(f"w.{form}")
    if form == "safetensors":
        save_file(state, path)
    else:
        content = {
            "lightning": {"optimizer": {"x": torch.ones(1)}, "state_dict": {f"model.{k}": v for k, v in state.items()}},
            "compiled": {"best": {f"_orig_mod.{k}": v for k, v in state.items()}},
        }.get(form, state)
        torch.save(content, path, _use_new_zipfile_serialization=form != "legacy")
    checkpoint.read(path).load_into(module := net())
    assert torch.equal(module.head.weight, state["head.weight"])


def test_a_real_checkpoint_from_a_gpu_is_read(shared):
    assert checkpoint.read(shared / "models" / "cifar_resnet20.th").tensors["module.linear.weight"].shape == (10, 64)


class Trap:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize("content", [Trap(), torch.nn.Linear(1, 1), {"args": argparse.Namespace()}])
def test_a_checkpoint_runs_no_code(content):
    torch.save(content, "w.pth")
    with pytest.raises(OctavoError, match="does not unpickle"):
        checkpoint.read(Path("w.pth"))
    assert not Path("ran").exists()


def test_weights_of_another_model_or_a_cut_file_are_named():
    torch.save(net(outputs=4).state_dict(), "w.pth")
    with pytest.raises(OctavoError, match=r'"head.weight" is \[4, 72\] where the model has \[3, 72\]'):
        checkpoint.read(Path("w.pth")).load_into(net())
    with pytest.raises(OctavoError, match=r'it lacks "block1.conv.weight".* it adds "conv.weight"'):
        checkpoint.read(Path("w.pth")).load_into(small_cnn())
    Path("w.pth").write_bytes(Path("w.pth").read_bytes()[:500])
    with pytest.raises(OctavoError, match="cut off"):
        checkpoint.read(Path("w.pth"))


def test_torchvision_weights_come_through_the_mirror_with_their_preprocessing(tmp_path, monkeypatch):
    models = pytest.importorskip("torchvision").models
    module = models.squeezenet1_1().eval()
    torch.save(module.state_dict(), models.SqueezeNet1_1_Weights.DEFAULT.url.rpartition("/")[2])
    monkeypatch.setenv("OCTAVO_MIRROR", str(tmp_path))
    found = resolve("torchvision:squeezenet1_1", ["preprocess.size=[32,32]"])
    assert (found.spec.classes[0], found.spec.preprocess.std) == ("tench", (0.229, 0.224, 0.225))
    x = noise(2, 3, 32, 32)
    np.testing.assert_allclose(run(found.path, x)[0], module(torch.from_numpy(x)).detach(), atol=1e-4)
    with pytest.raises(OctavoError, match='did you mean "resnet18"'):
        resolve("torchvision:resnet_18")


def test_a_timm_model_comes_from_the_hub_with_its_preprocessing_and_is_exported_once(caplog):
    timm = pytest.importorskip("timm")
    from octavo.sources.probe import unreachable

    if causes := unreachable([source := "hf://timm/resnet18.a1_in1k"]):
        pytest.skip(f"needs the model hub: {causes[source]}")
    found = resolve(source)
    assert (found.spec.preprocess.crop_fraction, found.spec.preprocess.interpolation) == (0.95, "bicubic")
    x, module = noise(1, 3, 224, 224), timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    np.testing.assert_allclose(run(found.path, x)[0], module(torch.from_numpy(x)).detach(), atol=1e-3)
    written = found.path.stat().st_mtime_ns
    own = resolve(source, ["preprocess.resize=center_crop"])
    assert own.path.stat().st_mtime_ns == written
    assert (own.spec.preprocess.interpolation, own.spec.preprocess.mean) == ("bilinear", (0.485, 0.456, 0.406))


def test_training_is_seeded_and_learns_the_digits():
    preprocess = {"size": [8, 8], "resize": "stretch", "mean": 0.5, "std": 0.5}
    spec = Spec(
        source="octavo.pytorch.cnn:small_cnn",
        args={"width": 4},
        preprocess=preprocess,
        train={"epochs": 3, "batch_size": 64},
    )
    sets = data("builtin:digits", Path(), train=True)
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        settings = spec.train.model_copy(update={"seed": seed})
        train(spec.model_copy(update={"train": settings}), Path(), sets.train, Path(f"{name}.npz"))
    assert Path("a.npz").read_bytes() == Path("b.npz").read_bytes() != Path("c.npz").read_bytes()
    found = resolve_spec(spec.model_copy(update={"weights": "a.npz"}), Path(), "digits")
    assert found.spec.classes == tuple("0123456789")
    x = normalize(pixels(sets.evaluation, spec.preprocess), spec.preprocess).transpose(0, 3, 1, 2).copy()
    assert np.mean(run(found.path, x)[0].argmax(1) == [sample.label for sample in sets.evaluation.samples]) > 0.8

    own = Spec(source="net.py:Net", preprocess=preprocess, train={"epochs": 1})
    with pytest.raises(OctavoError, match="expected scores for 10 classes"):
        train(own, Path(), sets.train, Path("d.npz"))
    train(own.model_copy(update={"args": {"outputs": 10}}), Path(), sets.train, Path("d.npz"))
    assert checkpoint.read(Path("d.npz")).tensors["head.bias"].shape == (10,)
