import pytest

from octavo.config.overrides import apply
from octavo.config.reading import read_yaml, validate
from octavo.config.spec import Spec
from octavo.core import limits
from octavo.core.errors import OctavoError
from octavo.core.imports import load_function


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "spec.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_yaml(path)

    return read


def spec(*overrides):
    return validate(Spec, apply({"source": "m.onnx"}, overrides), "spec.yaml")


def test_yaml_is_read_as_dvc_reads_it(read):
    assert read("a: 1e-5\nb: off\nc: 2024-01-31\nd: 010") == {"a": 1e-5, "b": "off", "c": "2024-01-31", "d": 10}


def test_a_file_from_windows_reads_like_a_clean_one(read):
    assert read("\ufeff# é\r\na:\r\n  b: 1\r\n\r\n") == {"a": {"b": 1}}


def test_aliases_and_merges_work(read):
    assert read("a: &x {k: 1}\nb: {<<: *x, j: 2}")["b"] == {"k": 1, "j": 2}


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a:\n\tb: 1", "line 2.*spaces, not tabs"),
        ("a: 1\na: 2", "line 2.*duplicate key"),
        ("a: [1, 2", "not valid YAML"),
        ("- a", "key: value"),
        ("a: é".encode("utf-16"), "UTF-8"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a: " + "[" * 5000 + "]" * 5000, "nested deeper"),
        ("a: &a [*a]", "nested deeper"),
        (BOMB, "expands past"),
        ("#" * (limits.MAX_YAML_BYTES + 1), "larger than the limit"),
    ],
    ids=range(10),
)
def test_a_faulty_file_is_named_with_its_cause(read, content, cause):
    with pytest.raises(OctavoError, match=f"spec.yaml.*{cause}"):
        read(content)


@pytest.mark.parametrize(
    ("override", "key", "value"),
    [
        ("+quant.per_channel=False", "quant.per_channel", False),
        ("quant.mode=FP16", "quant.mode", "fp16"),
        ("quant.samples=All", "quant.samples", "all"),
        ("quant.max_error=none", "quant.max_error", None),
        ("quant.exclude=*conv*", "quant.exclude", ("*conv*",)),
        ("quant.exclude=[*conv*, Gemm]", "quant.exclude", ("*conv*", "Gemm")),
        ("quant=", "quant.mode", "static"),
        ("gate.max_drop=1e-2", "gate.max_drop", 0.01),
        ("preprocess.size=224", "preprocess.size", (224, 224)),
        ("preprocess.size=480x640", "preprocess.size", (480, 640)),
        ("preprocess.mean=(0.4, 0.5, 0.6)", "preprocess.mean", (0.4, 0.5, 0.6)),
        ("preprocess.std=[0.5]", "preprocess.std", 0.5),
        ("outputs=[/model.24/m.0/Conv_output_0,326]", "outputs", ("/model.24/m.0/Conv_output_0", "326")),
        ("outputs=onnx::Reshape_1,b", "outputs", ("onnx::Reshape_1", "b")),
        ("shapes.input.1=1,3,8,8", "shapes", {"input.1": (1, 3, 8, 8)}),
        ("shapes={images:[1,3,8,8]}", "shapes", {"images": (1, 3, 8, 8)}),
        ("classes=[no, 7, true]", "classes", ("no", "7", "true")),
        ("classes={1: b, 0: a}", "classes", ("a", "b")),
        ("anchors=[[[1,2],[3,4]]]", "anchors", ((1, 2, 3, 4),)),
        ("data=my photos #2: é=x", "data", "my photos #2: é=x"),
        ("data='é=x'", "data", "é=x"),
        ("data=2024_01_31", "data", "2024_01_31"),
        ("data=1.10", "data", "1.10"),
    ],
)
def test_a_setting_means_what_was_typed(override, key, value):
    found = spec(override)
    for part in key.split("."):
        found = getattr(found, part)
    assert found == value


def test_an_override_keeps_its_neighbours_and_the_original():
    original = {"quant": {"mode": "fp16"}}
    assert apply(original, ["quant.samples=8"]) == {"quant": {"mode": "fp16", "samples": 8}}
    assert original == {"quant": {"mode": "fp16"}}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("quant.per_chanel=true", 'quant.per_chanel: unknown key; did you mean "per_channel"'),
        ("per_channel=true", 'did you mean "quant.per_channel"'),
        ("quant.zzz=1", "The keys here are engine, mode"),
        ("quant.mode=statc", "quant.mode: expected 'static', .* received 'statc'"),
        ("quant.samples=true", "quant.samples: expected an integer or 'all'"),
        ("gate.max_drop=.nan", "gate.max_drop: expected a finite number"),
        ("preprocess.mean=0,5", "one number or three"),
        ("preprocess.size=[3,224,224]", r"expected \[height, width\]"),
        ("preprocess.size=100000", "past the limit"),
        ("quant.mode", "expected key=value"),
        ("version=99", "format version 99.*Upgrade"),
    ],
)
def test_a_wrong_setting_is_one_message(override, message):
    with pytest.raises(OctavoError, match=message):
        spec(override)


def test_a_newer_format_is_refused_by_version_and_not_by_its_new_keys():
    with pytest.raises(OctavoError, match="format version 99"):
        validate(Spec, {"version": 99, "source": "m.onnx", "novelty": 1}, "spec.yaml")


def test_a_users_function_is_found_by_file_or_module(tmp_path):
    (tmp_path / "my_seven.py").write_text("def seven():\n    return 7\n")
    assert load_function("my_seven.py:seven", tmp_path, "decode")() == 7
    assert load_function("my_seven:seven", tmp_path, "decode")() == 7
    with pytest.raises(OctavoError, match=r'decode: .* did you mean "seven"'):
        load_function("my_seven.py:sevn", tmp_path, "decode")
    with pytest.raises(OctavoError, match="decode: no file"):
        load_function("other.py:seven", tmp_path, "decode")
