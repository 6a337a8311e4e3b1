import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

from octavo.core.errors import OctavoError
from octavo.graph import probe, select, walk
from octavo.graph.passes import Pass, run_checked
from tests.graph.builders import assert_same, build, classifier, noise, operators, prepared, run

X = noise(2, 3, 8, 8)


@given(st.sampled_from(["Conv", "ConvTranspose", "Gemm"]), st.integers(1, 3), st.booleans(), st.booleans())
def test_batch_normalisation_folds_into_any_layer(op, groups, biased, transposed):
    outputs = 2 * groups
    shape, attributes, weight = {
        "Conv": ((2, 6, 5, 5), f"group={groups}", (outputs, 6 // groups, 3, 3)),
        "ConvTranspose": ((2, 6, 5, 5), f"group={groups}", (6, 2, 3, 3)),
        "Gemm": (
            (2, 6),
            f"transB={int(transposed)}, alpha=2.0, beta=0.5",
            (outputs, 6) if transposed else (6, outputs),
        ),
    }[op]
    text = f"""g (float{list(shape)} x) => (float[{",".join("?" * len(shape))}] y) {{
        c = {op}<{attributes}>(x, w{", b" * biased})
        y = BatchNormalization<epsilon=0.01>(c, gamma, beta, mean, variance) }}"""
    each = dict.fromkeys(["gamma", "beta", "mean", "b"], (outputs,))
    model = build(text, w=weight, variance=np.abs(noise(outputs)), **each)
    result = prepared(model)
    assert operators(result) == [op]
    assert_same(model, result, noise(*shape))


def test_a_weight_shared_by_two_layers_survives_folding_into_one():
    text = """g (float[N,3,8,8] x) => (float[N,4,8,8] y, float[N,4,8,8] z) {
        c = Conv(x, w)
        y = BatchNormalization(c, a, a, a, v)
        z = Conv(x, w) }"""
    model = build(text, w=(4, 3, 1, 1), a=(4,), v=np.full(4, 2, np.float32))
    result = prepared(model)
    assert operators(result) == ["Conv", "Conv"]
    assert_same(model, result, X)


def test_an_old_half_precision_file_becomes_a_current_float32_one():
    text = """g (float16[1,3,8,8] x, float16[4,3,1,1] w) => (float16[1,4,8,8] y) {
        c = Conv(x, w)
        d = Dropout(c)
        y = Clip<min=0.0, max=1.0>(d) }"""
    model = build(text, opset=7, ir_version=3, dtype=np.float16, w=(4, 3, 1, 1))
    result = prepared(model)
    assert [port.name for port in result.graph.input] == ["x"]
    assert (result.opset_import[0].version, result.ir_version, operators(result)) == (13, 7, ["Conv", "Clip"])
    np.testing.assert_allclose(run(result, X[:1])[0], run(model, X[:1].astype(np.float16))[0], atol=5e-3)


def test_constant_nodes_and_computed_weights_become_initializers():
    text = """g (float[N,3,8,8] x) => (float[N,1,8,8] y) {
        flat = Constant<value = float[3] {1, 2, 3}>()
        shape = Constant<value = int64[4] {1, 3, 1, 1}>()
        w = Reshape(flat, shape)
        y = Conv(x, w) }"""
    result = prepared(build(text))
    assert operators(result) == ["Conv"]
    assert_same(build(text), result, X)


def test_every_node_gets_a_name_of_its_own():
    model = build("g (float[1] x) => (float[1] y) { [n] a = Relu(x)\n [n] b = Tanh(a)\n y = Sigmoid(b) }")
    model.graph.node[1].name = ""
    model.graph.node[2].name = "n"
    assert [node.name for node in prepared(model).graph.node] == ["n", "Tanh_1", "n_2"]


def test_if_and_loop_bodies_are_prepared_too():
    text = """g (float[N,3,8,8] x) => (float[N,3,8,8] y) {
        top = ReduceMax<keepdims=0>(x)
        bright = Greater(top, zero)
        a = If<then_branch = t () => (float[N,3,8,8] p) { p = com.microsoft.FusedConv<activation="Relu">(x, w) },
               else_branch = e () => (float[N,3,8,8] q) { q = Neg(x) }>(bright)
        y = Loop<body = b (int64 i, bool go, float[N,3,8,8] v) => (bool more, float[N,3,8,8] next) {
            more = Identity(go)
            next = Add(v, x) }>(twice, yes, a) }"""
    model = build(text, opset=11, w=(3, 3, 1, 1), zero=np.float32(0), twice=np.int64(2), yes=True)
    result = prepared(model)
    assert {node.domain for node in walk.nodes(result)} == {""}
    assert_same(model, result, X)
    assert_same(model, result, -np.abs(X))


@pytest.mark.parametrize(
    "node",
    [
        'FusedConv<activation="Relu">(x, w, b)',
        'FusedConv<activation="Clip", activation_params=[0.0, 0.5]>(x, w, b)',
        'FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4]>(x, w)',
        'FusedConv<activation="LeakyRelu", activation_params=[0.2]>(x, w, b, x)',
        'FusedGemm<activation="LeakyRelu", activation_alpha=0.3, transB=1>(m, m)',
        "FusedMatMul<alpha=0.5, transB=1>(x, x)",
        "Gelu(x)",
        "BiasGelu(x, row)",
        "FastGelu(x, row)",
        "QuickGelu<alpha=1.0>(x)",
    ],
)
def test_a_fused_node_becomes_standard_ones(node):
    rank = "?,?" if "Gemm" in node else "?,?,?,?"
    text = f"g (float[N,3,8,8] x) => (float[{rank}] y) {{ m = Flatten(x)\n y = com.microsoft.{node} }}"
    model = build(text, w=(3, 3, 1, 1), b=(3,), row=(8,))
    result = prepared(model)
    assert [entry.domain for entry in result.opset_import] == [""]
    assert_same(model, result, X)


def test_an_operator_with_no_standard_form_is_named():
    with pytest.raises(OctavoError, match=r'vendor\.Magic, first in "spell"'):
        prepared(build("g (float[1] x) => (float[1] y) { [spell] y = vendor.Magic(x) }"))


def spoil(model):
    next(node for node in model.graph if node.op_type == "Relu").op_type = "Abs"
    return True


def test_a_pass_that_changes_the_outputs_is_caught():
    model = ir.serde.deserialize_model(classifier())
    with pytest.raises(OctavoError, match='spoiling would break this model: "y" changed by'):
        run_checked(model, [Pass("spoiling", spoil)], [probe.feed(model)])
    kept, (sentence,) = run_checked(model, [Pass("spoiling", spoil, optional=True)], [probe.feed(model)])
    assert "left out spoiling" in sentence
    assert_same(classifier(), kept, X)


def test_a_pass_is_checked_before_an_nms_that_returns_no_rows():
    text = """g (float[1,6,4] x) => (int64[?,3] y) {
        boxes = Relu(x)
        y = NonMaxSuppression(boxes, scores, most, half, never) }"""
    proto = build(text, scores=(1, 1, 6), most=[5], half=np.float32([0.5]), never=np.float32([9]))
    assert run(prepared(proto), noise(1, 6, 4))[0].shape == (0, 3)
    model = ir.serde.deserialize_model(proto)
    with pytest.raises(OctavoError, match='"boxes" changed'):
        run_checked(model, [Pass("spoiling", spoil)], [probe.feed(model)])


def test_exporters_notes_are_dropped_and_the_models_metadata_kept():
    model = classifier(ir_version=10)
    onnx.helper.set_metadata_props(model.graph.node[0], {"stack_trace": "/home/me/net.py"})
    model.graph.node[2].doc_string = "/home/me/net.py"
    onnx.helper.set_model_props(model, {"licence": "MIT"})
    result = prepared(model)
    assert b"/home/me" not in result.SerializeToString()
    assert ("licence", "MIT") in [(entry.key, entry.value) for entry in result.metadata_props]


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (["conv"], {"conv"}),
        (["norm"], {"conv"}),
        (["BatchNormalization", "Gemm"], {"conv", "head"}),
        (["[fp]*"], {"flat", "pool"}),
    ],
)
def test_exclusions_refer_to_the_users_file_however_often_it_was_prepared(patterns, names):
    once = prepared(classifier())
    for proto in (once, prepared(once)):
        assert select.excluded(ir.serde.deserialize_model(proto), patterns) == names


def test_excluding_a_fused_node_excludes_its_parts():
    text = 'g (float[N,3,8,8] x) => (float[N,3,8,8] y) { [f] y = com.microsoft.FusedConv<activation="Relu">(x, w) }'
    model = ir.serde.deserialize_model(prepared(build(text, w=(3, 3, 1, 1))))
    assert select.excluded(model, ["f"]) == {node.name for node in model.graph}
    assert len(model.graph) == 2


def test_an_exclusion_that_matches_nothing_lists_near_names():
    with pytest.raises(OctavoError, match='did you mean "norm"'):
        select.excluded(ir.serde.deserialize_model(prepared(classifier())), ["nrom"])
