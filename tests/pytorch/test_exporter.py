from collections import OrderedDict

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from octavo.core.errors import OctavoError
from octavo.graph.prepare import prepare
from octavo.graph.select import excluded
from tests.graph.builders import noise

torch = pytest.importorskip("torch")

from octavo.pytorch.exporter import export_module  # noqa: E402


def run(path, **feed):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feed)


class Mixer(torch.nn.Module):
    def forward(self, signal, index, gain):
        return {"sum": signal * gain + index[:, None], "peak": signal.amax(1)}


def test_a_live_module_gets_a_free_batch_and_keeps_its_modes(tmp_path):
    module = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout())
    module[0].eval()
    assert export_module(module, noise(4, 2, 8).astype(np.float64), tmp_path / "m.onnx") == ("input",)
    assert [part.training for part in module.modules()] == [True, False, True, True]
    assert module[1].num_batches_tracked == 0
    assert "0.weight" in [weight.name for weight in onnx.load(tmp_path / "m.onnx").graph.initializer]
    x = noise(5, 2, 8)
    expected = module.eval()(torch.from_numpy(x)).detach()
    np.testing.assert_allclose(run(tmp_path / "m.onnx", input=x)[0], expected, atol=1e-5)


@pytest.mark.parametrize("form", ["dict", "tuple"])
def test_several_inputs_keep_their_names_and_types(tmp_path, form):
    example = {"signal": torch.ones(1, 3), "index": np.array([2]), "gain": 0.5}
    given = dict(reversed(example.items())) if form == "dict" else tuple(example.values())
    assert set(export_module(Mixer(), given, tmp_path / "m.onnx")) == set(example)
    signal = noise(4, 3)
    total, peak = run(tmp_path / "m.onnx", signal=signal, index=np.arange(4), gain=np.array(2, np.float32))
    np.testing.assert_allclose(total, 2 * signal + np.arange(4)[:, None], atol=1e-6)
    np.testing.assert_array_equal(peak, signal.max(1))


def test_an_input_with_no_batch_axis_is_fixed_and_a_double_module_stays_double(tmp_path):
    module = torch.nn.Linear(3, 2).double()
    export_module(module, {"features": np.ones(3)}, tmp_path / "m.onnx")
    assert (module.weight.dtype, module.training) == (torch.float64, True)
    expected = module(torch.ones(3).double()).detach()
    np.testing.assert_allclose(run(tmp_path / "m.onnx", features=np.ones(3, np.float32))[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("example", "cause"),
    [
        ({"signal": 1, "idx": 1, "gain": 1}, r"\['signal', 'index', 'gain'\], received \['signal', 'idx', 'gain'\]"),
        (("a", 1, 1), 'input "signal": expected a tensor or an array of numbers, received str'),
        (np.ones((2, 3)), r"does not run on an input of shape \[2, 3\]: TypeError"),
        ({}, "received an empty one"),
    ],
)
def test_a_wrong_example_is_named_and_the_mode_survives(tmp_path, example, cause):
    with pytest.raises(OctavoError, match=cause):
        export_module(module := Mixer(), example, tmp_path / "m.onnx")
    assert module.training


@pytest.mark.filterwarnings("ignore")
def test_a_module_from_torch_export_works_and_torchscript_or_a_lazy_one_gets_a_remedy(tmp_path):
    module, x = torch.nn.Linear(3, 2), noise(2, 3)
    export_module(torch.export.export(module, (torch.ones(2, 3),)).module(), x, tmp_path / "m.onnx")
    np.testing.assert_allclose(run(tmp_path / "m.onnx", input=x)[0], module(torch.from_numpy(x)).detach(), atol=1e-6)
    for other, remedy in ((torch.jit.script(module), "dynamo=False"), (torch.nn.LazyLinear(2), "run it once")):
        with pytest.raises(OctavoError, match=remedy):
            export_module(other, x, tmp_path / "m.onnx")


def test_nodes_are_named_after_their_modules_and_the_exporters_names_still_exclude_them(tmp_path):
    nn, path = torch.nn, tmp_path / "m.onnx"
    stem = nn.ModuleDict({"conv": nn.Conv2d(3, 4, 3), "norm": nn.BatchNorm2d(4), "act": nn.ReLU()})
    head = nn.Sequential(nn.Conv2d(4, 4, 3), stem.act, nn.Flatten(), nn.Linear(64, 3))
    export_module(nn.Sequential(OrderedDict(**stem, head=head)), noise(1, 3, 8, 8), path)
    model = ir.from_proto(prepare(ir.load(path), {"input": noise(1, 3, 8, 8)}))
    layers = [node.name for node in model.graph if node.op_type in ("Conv", "Gemm")]
    assert layers == ["conv/Conv", "head.0/Conv", "head.3/Gemm"]
    assert len({node.name for node in model.graph}) == len(model.graph)
    assert excluded(model, ["node_linear"]) == excluded(model, ["head.3/*"]) == {"head.3/Gemm"}
    assert excluded(model, ["node_[Cc]onv*"]) == {"conv/Conv", "head.0/Conv"}
    assert b".py" not in path.read_bytes()
