"""A version's model card, in the Markdown that MLflow's UI shows."""

import shlex
from collections.abc import Sequence

import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import TensorSpec

from octavo.config.spec import Spec
from octavo.measure.result import FilePort, Images, Result
from octavo.metrics.statistics import Estimate
from octavo.runtimes import runtime_named
from octavo.targets import target_of
from octavo.tasks import metric_named, task_named
from octavo.tasks.decoder import is_own
from octavo.tracking.registry.notes import LONGEST_NOTE
from octavo.tracking.runs.fields import LONGEST, clip, in_words, plain

_SHORTEST_OPENING = 500
_LONGEST_FACT = 600


def model_description(result: Result) -> str:
    what = plain(f"{result.spec.source}, with the task {result.spec.task}")
    return f"Files that Octavo quantized, first from {what}. Each version has a model card."


def card(result: Result, name: str, version: str, signature: ModelSignature, address: str) -> str:
    """`address` is that of the store."""
    spec, verdict = result.spec, result.verdict
    notes = [*verdict.reasons, result.evaluation_data.note, *result.notes]
    facts = {
        **_numbers(result),
        "Source": plain(spec.source),
        "Float weights": f"SHA-256 {result.float_weights}",
        "Task": plain(", decoded as ".join(filter(None, (spec.task, spec.decode)))),
        "Recipe": plain(_recipe(spec)),
        "Made for": target_of(spec.quant).name,
        "Calibrated on": _images(result.calibration_data),
        "Scored on": _images(result.evaluation_data),
        "Timed on": plain(str(result.benchmark.machine)),
        **({"Expects": plain(_preprocessing(spec))} if spec.preprocess.size else {}),
        "Inputs": _file_ports(result.evaluation.file_inputs) or _tensors(signature.inputs.inputs),
        "Outputs": _file_ports(result.evaluation.file_outputs) or _tensors(signature.outputs.inputs),
        **{tool.title: plain(tool.sentence) for tool in result.evaluation.tools},
        "SHA-256": result.quantized.sha256,
    }
    verdict_blocks = [
        f"**Verdict: {verdict.status}.** {in_words(result)}",
        *(plain(note) for note in dict.fromkeys(notes) if note and note not in verdict.summary),
    ]
    fact_blocks = [
        "\n".join(f"- **{label}:** {clip(fact, _LONGEST_FACT)}" for label, fact in facts.items()),
        f"Get the file, which needs only {runtime_named(result.judged_runtime).title}, and try it on an image:",
        _commands(name, version, target_of(spec.quant).suffix),
        *_in_litert(result.evaluation.file_inputs, result.evaluation.file_outputs, f"{name}.int8.tflite"),
        *_through_mlflow(spec, f"models:/{name}/{version}", signature, address),
    ]
    # Where the card is too long for the registry, the free text gives way, so that the commands stay whole.
    rest = "\n\n".join(fact_blocks)
    opening = clip("\n\n".join(verdict_blocks), max(LONGEST - LONGEST_NOTE - len(rest) - 2, _SHORTEST_OPENING))
    return clip(f"{opening}\n\n{rest}", LONGEST - LONGEST_NOTE)


def _numbers(result: Result) -> dict[str, str]:
    metric = metric_named(result.metric)
    score = f"{metric.show(result.score.value, 2)} {_interval(result.score)}"
    if before := result.evaluation.reference.metrics.get(result.metric):
        score += f"; float has {before.value:.2f}"
    speed = f"{result.speedup.value:.2f} times float's {_interval(result.speedup)}"
    if (slow := result.benchmark.reference) and (fast := result.benchmark.quantized):
        speed += f"; {fast.p50_ms:.3g} ms against {slow.p50_ms:.3g}"
    size = f"{result.quantized.bytes / 1e6:.3g} MB against {result.reference.bytes / 1e6:.3g}"
    return {"Score": f"{metric.words} {score}", "Speed": speed, "Size": size}


def _interval(estimate: Estimate) -> str:
    return f"(95%: {estimate.low:.2f} to {estimate.high:.2f})"


def _images(images: Images | None) -> str:
    if images is None:
        return "no images"
    kind = "stand-in " if images.stand_in else "labelled " if images.labelled else ""
    return f"{images.samples:,} {kind}images of {plain(images.name)}"


def _recipe(spec: Spec) -> str:
    """The recipe's keys. `layout` is left out where the file takes floats, since it then has no effect."""
    idle = () if spec.quant.input == "uint8" else ("layout",)
    return ", ".join(f"{key}: {value}" for key, value in spec.quant if value not in (None, ()) and key not in idle)


def _preprocessing(spec: Spec) -> str:
    how = spec.preprocess
    detail = {"center_crop": f" of {how.crop_fraction:g}", "letterbox": f" ({how.align}, padded with {how.pad})"}
    size = "×".join(map(str, how.size or ()))
    resized = f"brought to {size} by {how.resize}{detail.get(how.resize, '')}, {how.interpolation}"
    kind = "a grey image" if how.channels == "gray" else "a colour image"
    if spec.quant.input == "uint8":
        return f"{kind}, {resized}, as {'' if how.channels == 'gray' else 'RGB '}pixels from 0 to 255"
    mean, std = (np.array(values, float).tolist() for values in (how.mean, how.std))
    order = "" if how.channels == "gray" else f" in {how.channels.upper()} order"
    return f"{kind}{order}, {resized}, as (pixel / {how.divide:g} − {mean}) / {std}"


def _tensors(ports: list[TensorSpec]) -> str:
    """As in "image: float32 [N, 3, 224, 224]", where N is a size that the file leaves free."""
    shapes = {port.name: ", ".join("N" if size < 0 else str(size) for size in port.shape) for port in ports}
    return plain("; ".join(f"{port.name}: {port.type} [{shapes[port.name]}]" for port in ports))


def _file_ports(ports: Sequence[FilePort]) -> str:
    def scale(port: FilePort) -> str:
        return f", scale {port.scale:.7g}, zero point {port.zero_point}" if port.scale else ""

    return plain("; ".join(f"{port.name}: {port.dtype} {list(port.shape)}{scale(port)}" for port in ports))


def _in_litert(inputs: Sequence[FilePort], outputs: Sequence[FilePort], file: str) -> list[str]:
    if len(inputs) != 1:
        return []
    (port,), given, decoded = inputs, "x", 'lite.get_tensor(port["index"])'
    if port.scale:
        given = f"np.clip(np.rint(x / {port.scale:.7g}) + {port.zero_point}, -128, 127).astype(np.int8)"
    if all(each.scale for each in outputs):
        decoded = f'({decoded}.astype(np.float32) - port["quantization"][1]) * port["quantization"][0]'
    program = [
        "import numpy as np",
        "from ai_edge_litert.interpreter import Interpreter",
        "",
        f"lite = Interpreter({file!r})",
        "lite.allocate_tensors()",
        f"x = np.zeros({port.shape}, np.{'float32' if port.scale else port.dtype})  # your prepared input",
        f'lite.set_tensor(lite.get_input_details()[0]["index"], {given})',
        "lite.invoke()",
        f'outputs = {{port["name"]: {decoded} for port in lite.get_output_details()}}',
    ]
    opening = "Or feed it yourself. Tensors with four axes are NHWC, and each output is named as in the float model."
    return [opening, "\n".join(["```python", *program, "```"])]


def _commands(name: str, version: str, suffix: str) -> str:
    reference, file = shlex.quote(f"{name}/{version}"), shlex.quote(f"{name}.int8{suffix}")
    return f"```bash\noctavo pull {reference} -o {file}\noctavo predict {file} image.jpg\n```"


def _through_mlflow(spec: Spec, uri: str, signature: ModelSignature, address: str) -> list[str]:
    imports = ["import os", "import mlflow"]
    # A decoder of the user's own is code, which a registered model never runs.
    if spec.preprocess.size is not None and not is_own(spec.decode):
        opening = (
            "Or go from an image to its answers through MLflow, with Octavo installed. Arrays give the raw outputs."
        )
        lines = ['(answer,) = model.predict(["image.jpg"])', task_named(spec.task).display.printing]
    else:
        opening = "Or load it through MLflow, and replace the zeros with your own arrays."
        ports = signature.inputs.inputs
        feeds = ", ".join(f"{port.name!r}: np.zeros({tuple(map(abs, port.shape))}, np.{port.type})" for port in ports)
        imports.append("import numpy as np")
        lines = [f"outputs = model.predict({{{feeds}}})", "print({name: x.shape for name, x in outputs.items()})"]
    # Without the address, MLflow would make an empty store in the current folder, and look there.
    store = f'os.environ.setdefault("MLFLOW_TRACKING_URI", {address!r})'
    program = ["```python", *imports, "", store, f"model = mlflow.pyfunc.load_model({uri!r})", *lines, "```"]
    return [f"{opening} MLflow needs the address of this store, as it is from where you run it.", "\n".join(program)]
