import argparse
import collections
import logging
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from octavo.core.errors import OctavoError
from octavo.models.resolve import resolve

torch = pytest.importorskip("torch")

from safetensors.torch import save_file  # noqa: E402

from octavo.pytorch import checkpoint  # noqa: E402


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "octavo")


def net():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 2, 1), torch.nn.BatchNorm2d(2)).eval()


def under(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def loaded(content, module=None, **options):
    torch.save(content, "w.pth", **options)
    checkpoint.read(Path("w.pth")).load_into(module := module or net())
    return module.state_dict()


def assert_equal(state, expected):
    torch.testing.assert_close(dict(state), dict(expected), rtol=0, atol=0)


class Settings(dict):
    """As Lightning's AttributeDict."""


class Trap:
    def __reduce__(self):
        return open, ("ran", "w")


def test_a_training_checkpoint_loads_and_none_of_its_objects_is_made():
    state = net().state_dict()
    omegaconf = pytest.importorskip("omegaconf")
    beside = {
        "args": argparse.Namespace(lr=0.1, folder=Path("runs"), trap=Trap()),
        "hyper_parameters": Settings(lr=0.1, loss=torch.nn.MSELoss(), hydra=omegaconf.OmegaConf.create({"a": [1]})),
        "best": np.float64(0.5),
        "history": collections.defaultdict(list, loss=[np.ones(2)]),
    }
    lightning = under("model.", state) | {"criterion.weight": torch.ones(4), "scale": torch.ones(1)}
    assert_equal(loaded(beside | {"state_dict": lightning}), state)
    assert not Path("ran").exists()
    with pytest.raises(Exception, match="Unsupported global"):  # the placeholders are gone again
        torch.load("w.pth", weights_only=True)


def test_an_old_checkpoint_with_its_command_line_loads():
    state = net().state_dict()
    assert_equal(loaded({"args": argparse.Namespace(), "net": state}, _use_new_zipfile_serialization=False), state)


@pytest.mark.parametrize(
    "save",
    [
        lambda raw, mean: {"state_dict": raw, "state_dict_ema": mean},
        lambda raw, mean: {"model": raw, "model_ema": under("module.", mean) | {"n_averaged": torch.tensor(9)}},
        lambda raw, mean: {"model": raw, "ema": {"module": mean, "updates": 9}},
        lambda raw, mean: {"state_dict": under("model.", raw) | under("model_ema.module.", mean)},
        lambda raw, mean: {"state_dict": raw | under("ema.", mean)},
        lambda raw, mean: {"state_dict": under("net.", mean), "current_model_state": under("net.", raw)},
        lambda raw, mean: {"state_dict": mean, "ema_state_dict": under("module.", raw), "message_hub": {}},
    ],
    ids=["timm", "torchvision", "nested", "sibling", "child", "lightning", "mmengine"],
)
def test_averaged_weights_are_taken_and_named(save, caplog):
    raw, mean = net().state_dict(), net().state_dict()
    assert_equal(loaded(save(raw, mean)), mean)
    assert "took the averaged weights" in caplog.text


def test_an_average_that_cannot_be_loaded_or_a_second_network_gets_a_warning(caplog):
    first, second = net().state_dict(), net().state_dict()
    assert_equal(loaded({"model": first, "ema": {"decay": 0.9, "shadow_params": list(second.values())}}), first)
    assert 'took the raw weights, since "ema.shadow_params"' in caplog.text
    assert_equal(loaded(under("student.", first) | under("teacher.", second)), first)
    assert 'both "student" and "teacher" fit' in caplog.text


def test_a_loss_beside_the_layers_is_dropped_but_a_further_layer_is_not():
    state = net().state_dict()
    assert_equal(loaded(state | {"loss_fn.weight": torch.ones(2)}), state)
    with pytest.raises(OctavoError, match=r'it adds "2\.weight"'):
        loaded(under("model.", state | {"2.weight": torch.ones(2)}))


def test_keys_that_a_hook_renames_are_loaded():
    vit = pytest.importorskip("torchvision.models.vision_transformer")
    state = vit.VisionTransformer(8, 4, 1, 1, 4, 4).state_dict()
    published = {k.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): v for k, v in state.items()}
    assert published.keys() != state.keys()
    assert_equal(loaded(under("module.", published), vit.VisionTransformer(8, 4, 1, 1, 4, 4)), state)


def test_a_module_that_wants_its_version_gets_it():
    models = pytest.importorskip("torchvision.models")
    source, module = (models.mnasnet0_5(num_classes=2) for _ in range(2))
    save_file(source.state_dict(), "w.safetensors")
    checkpoint.read(Path("w.safetensors")).load_into(module)
    assert_equal(module.state_dict(), source.state_dict())
    source.classifier[1].reset_parameters()
    assert_equal(loaded(torch.nn.DataParallel(source).state_dict(), module), source.state_dict())


def test_extra_state_is_loaded():
    class Counting(torch.nn.Linear):
        def get_extra_state(self):
            return {"count": self.count}

        def set_extra_state(self, state):
            self.count = state["count"]

    source, module = Counting(1, 1), Counting(1, 1)
    source.count, module.count = 3, 0
    assert loaded(source.state_dict(), module)["_extra_state"] == {"count": 3}


def save_as_from(package, path, monkeypatch):
    """A module pickled under the name that another package gives its class."""
    parts = package.split(".")
    for name in (".".join(parts[: end + 1]) for end in range(len(parts))):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    sys.modules[package].Model = type("Model", (torch.nn.Module,), {"__module__": package})
    torch.save({"model": sys.modules[package].Model()}, path)


@pytest.mark.filterwarnings("ignore")
def test_each_kind_of_pytorch_file_gets_its_own_remedy(monkeypatch):
    images = torch.zeros(2, 3, 4, 4)
    torch.save({"model": net()}, "whole.pt")
    torch.save(net(), "old.pt", _use_new_zipfile_serialization=False)
    torch.save(net().state_dict(), "last.pth.tar")
    torch.jit.trace(net(), images).save("traced.pt")
    torch.export.save(torch.export.export(net(), (images,)), "program.pt2")
    save_as_from("ultralytics.nn.tasks", "best.pt", monkeypatch)
    save_as_from("models.yolo", "v5.pt", monkeypatch)
    remedies = {
        "whole.pt": r"torch\.save\(model\.state_dict",
        "old.pt": r"torch\.save\(model\.state_dict",
        "traced.pt": r"TorchScript.*torch\.jit\.load",
        "program.pt2": r"torch\.export\.load",
        "best.pt": r"yolo export model=\S*best\.pt format=onnx",
        "v5.pt": r"python export\.py",
    }
    for name, remedy in remedies.items():
        with pytest.raises(OctavoError, match=remedy):
            resolve(name)
        with pytest.raises(OctavoError, match=remedy):
            checkpoint.read(Path(name))
    with pytest.raises(OctavoError, match='this file as "weights:"'):
        resolve("last.pth.tar")
