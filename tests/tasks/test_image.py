"""Models that give a picture: tiny ones, and a real one for super-resolution."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from PIL import Image
from scipy.optimize import brentq
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import octavo
from octavo.jobs.report import write_page
from octavo.models.resolve import resolve
from tests.browser import browser, page  # noqa: F401
from tests.datasets.builders import save
from tests.report.builders import compared
from tests.tasks.builders import write_model

SIDE = 16


def filtering(path, weight, last="Identity"):
    nodes = [
        helper.make_node("Conv", ["image", "w"], ["filtered"], pads=[weight.shape[2] // 2] * 4),
        helper.make_node(last, ["filtered"], ["out"]),
    ]
    return write_model(
        path, nodes, [1, 3, SIDE, SIDE], {"out": [1, len(weight), SIDE, SIDE]}, {"w": weight.astype("f4")}
    )


def denoiser(path):
    return filtering(path, np.eye(3)[..., None, None] * np.outer([1, 4, 1], [1, 4, 1]) / 36)


def pairs(folder, target_of, size=(SIDE, SIDE)):
    """Noisy images, each with the target that is made from its pixels."""
    for index in range(4):
        pixels = np.random.default_rng(index).integers(0, 256, (size[1], size[0], 3), np.uint8)
        save(Image.fromarray(pixels), folder / "images" / f"{index}.png")
        save(Image.fromarray(target_of(pixels)), folder / "targets" / f"{index}.png")
    return folder


def test_only_a_model_that_restores_its_input_is_recognised(tmp_path, caplog):
    spec = resolve(denoiser(tmp_path / "a.onnx")).spec
    assert (spec.task, spec.decode) == ("image", "pixels")
    assert resolve(filtering(tmp_path / "b.onnx", np.ones((1, 3, 1, 1)), "Sigmoid")).spec.task == "generic"
    assert "-S task=image" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["preprocess.divide=1"],
        ["preprocess.channels=bgr", "preprocess.mean=[0.4,0.5,0.6]", "preprocess.std=0.25"],
        ["preprocess.resize=letterbox"],
        ["preprocess.resize=center_crop", "preprocess.crop_fraction=1"],
    ],
)
def test_the_picture_is_brought_back_to_the_targets_scale_and_place(tmp_path, settings):
    size = {"letterbox": (SIDE, 8), "center_crop": (24, SIDE)}.get(
        "".join(settings[:1]).partition("=")[2], (SIDE, SIDE)
    )
    data = pairs(tmp_path / "data", lambda pixels: pixels, size)
    found = octavo.evaluate(filtering(tmp_path / "m.onnx", np.eye(3)[..., None, None]), data, overrides=settings)
    assert found.metrics["psnr"] > 100
    assert found.metrics["ssim"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("weight", "last", "decoder", "target_of"),
    [
        (1, "Sigmoid", "unit", lambda pixels: (255 / (1 + np.exp(-(pixels[..., 0] / 255)))).round().astype(np.uint8)),
        (255 * 200, "Relu", "depth", lambda pixels: 200 * pixels[..., 0].astype(np.uint16)),
    ],
)
def test_a_matte_and_a_depth_map_are_scored_on_their_own_scales(tmp_path, weight, last, decoder, target_of):
    model = filtering(tmp_path / "m.onnx", weight * np.eye(1, 3)[..., None, None], last)
    assert resolve(model, ["task=image"]).spec.decode == decoder
    assert octavo.evaluate(model, pairs(tmp_path / "data", target_of), overrides=["task=image"]).metrics["psnr"] > 55


def test_predict_draws_the_picture_and_the_page_scores_each_one(tmp_path, page):  # noqa: F811
    data, same = pairs(tmp_path / "data", lambda pixels: pixels // 2), np.eye(3)[..., None, None]
    models = filtering(tmp_path / "a.onnx", same / 2), filtering(tmp_path / "b.onnx", same / 3)
    octavo.predict(models[0], [data / "images/0.png"], draw=tmp_path / "drawn")
    drawn, target = (
        np.asarray(Image.open(path).resize((SIDE, SIDE), 0), int)
        for path in (tmp_path / "drawn/0.png", data / "targets/0.png")
    )
    assert np.abs(drawn - target).max() <= 1
    page.goto(write_page([compared(tmp_path, *models, data)], tmp_path / "report.html").as_uri())
    assert page.locator("figure").first.locator("img").count() == 2
    assert "PSNR is 57." in page.locator(".finding").first.inner_text()


@pytest.fixture(scope="module")
def photographs(shared, tmp_path_factory):
    """Twenty grey photographs at the model's two sizes."""
    folder = tmp_path_factory.mktemp("photographs")
    for index, path in enumerate(sorted((shared / "data/coco50").rglob("*.jpg"))[:20]):
        large = Image.open(path).convert("L").resize((672, 672), Image.Resampling.BICUBIC)
        part = folder / ("scored" if index < 16 else "fitted")
        save(large, part / "targets" / f"{index}.png", compress_level=1)
        for small in (part / "images", folder / "bare")[: 1 + (index < 16)]:
            save(large.resize((224, 224), Image.Resampling.BICUBIC), small / f"{index}.png")
    return folder


@pytest.fixture(scope="module")
def enlarged(shared, photographs):
    """The targets, the float model's pictures and bicubic's, from 0 to 1."""
    session, rows = onnxruntime.InferenceSession(shared / "models/super_resolution.onnx"), []
    for path in sorted((photographs / "scored/images").iterdir()):
        small = np.asarray(Image.open(path), np.float32) / 255
        target = np.asarray(Image.open(photographs / "scored/targets" / path.name)) / 255
        plain = np.asarray(Image.open(path).resize((672, 672), Image.Resampling.BICUBIC)) / 255
        rows.append((target, session.run(None, {"input": small[None, None]})[0][0, 0], plain))
    return np.array(rows).swapaxes(0, 1)


def mean_psnr(targets, pictures):
    return np.mean(
        [peak_signal_noise_ratio(a, b.clip(0, 1), data_range=1) for a, b in zip(targets, pictures, strict=True)]
    )


def test_our_file_for_super_resolution_passes_and_its_scores_are_scikit_images(shared, photographs, enlarged, tmp_path):
    model, (targets, pictures, _) = shared / "models/super_resolution.onnx", enlarged
    scored, out = photographs / "scored", tmp_path / "int8.onnx"
    result = octavo.quantize(model, photographs / "fitted", out, eval_data=scored, overrides=["gate.min_speedup=0"])
    assert (result.spec.task, result.metric, result.verdict.status) == ("image", "psnr", "pass")
    scores = result.evaluation.reference.metrics
    assert scores["psnr"].value == pytest.approx(mean_psnr(targets, pictures), abs=1e-4)
    ssim = [structural_similarity(a, b.clip(0, 1), data_range=1) for a, b in zip(targets, pictures, strict=True)]
    assert scores["ssim"].value == pytest.approx(np.mean(ssim), abs=1e-4)
    assert compared(tmp_path, model, out, photographs / "bare").verdict.status == "pass"


@pytest.mark.parametrize(("data", "key"), [("scored", "max_gain_lost"), ("bare", "min_change_sqnr")])
def test_noise_that_takes_a_fifth_of_the_gain_over_bicubic_fails(shared, photographs, enlarged, tmp_path, data, key):
    source, (targets, pictures, plain) = shared / "models/super_resolution.onnx", enlarged
    noise, errors = np.random.default_rng(0).standard_normal((672, 672), np.float32), (pictures - targets).var((1, 2))
    fifth = (mean_psnr(targets, pictures) - mean_psnr(targets, plain)) / 5
    spread = brentq(lambda spread: 10 * np.log10(1 + spread**2 / errors).mean() - fifth, 0, 1)
    model = onnx.load(source)
    model.graph.node[-1].output[0] = "clean"
    model.graph.node.append(helper.make_node("Add", ["clean", "noise"], ["output"]))
    model.graph.node.insert(
        0, helper.make_node("Constant", [], ["noise"], value=numpy_helper.from_array(noise * np.float32(spread)))
    )
    onnx.save(model, tmp_path / "noisy.onnx")
    result = compared(tmp_path, source, tmp_path / "noisy.onnx", photographs / data)
    assert [check.key for check in result.verdict.checks if check.status == "fail"] == [key]
    if data == "scored":
        psnr = result.evaluation.drops["psnr"].value
        assert psnr == pytest.approx(fifth, rel=0.1)
