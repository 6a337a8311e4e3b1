"""A race in words: its answer, and the lines that run its winner."""

from collections.abc import Sequence

from octavo.measure import intervals
from octavo.measure.race import LeftOut, Row
from octavo.report import words
from octavo.runtimes.base import Feed

# How each runtime's own library runs `{file}` on `feed`, which holds the inputs by name.
_CODE = {
    "onnxruntime": """import onnxruntime
session = onnxruntime.InferenceSession({file})
outputs = session.run(None, feed)""",
    "openvino": """import openvino
model = openvino.Core().read_model({file})
model.reshape({{name: x.shape for name, x in feed.items()}})
compiled = openvino.compile_model(model, "CPU")
outputs = compiled(feed).to_tuple()""",
    "litert": """from ai_edge_litert.interpreter import Interpreter
lite = Interpreter({file})
lite.allocate_tensors()
for port in lite.get_input_details():
    lite.set_tensor(port["index"], feed[port["name"]])
lite.invoke()
outputs = [lite.get_tensor(port["index"]) for port in lite.get_output_details()]""",
    # Only the JIT that Octavo compiles has the speed that was timed.
    "tinygrad": """# First run: octavo bench {file} --runtime tinygrad --save-jit winner.pkl
import pickle, pathlib
from tinygrad import Tensor  # it needs clang
jit = pickle.loads(pathlib.Path("winner.pkl").read_bytes())
outputs = [y.numpy() for y in jit(**{{name: Tensor(x).realize() for name, x in feed.items()}}).values()]""",
}


def name(entry: Row | LeftOut) -> str:
    """Such as "float (bf16) on OpenVINO", or "the x86-vnni file on ONNX Runtime"."""
    return f"{f'the {entry.target} file' if entry.target else kind(entry)} on {words.runtime_name(entry.runtime)}"


def kind(entry: Row | LeftOut) -> str:
    precision = entry.timing.precision if isinstance(entry, Row) else None
    return entry.target or ("float" if precision in (None, "f32") else f"float ({precision})")


def sentence(winner: Row, usual: Row, rows: Sequence[Row]) -> str:
    """`usual` is the float32 model on the default runtime."""
    if not winner.keeps_limits:
        return f"Nothing wins, since the float model itself fails the gate. {' '.join(winner.reasons)}"
    quantized = [row for row in rows if row.target]
    if winner.target:
        opening = "Run"
    elif not quantized:
        opening = "No quantized file took part, so run"
    elif any(row.ms < winner.ms and row.verdict != "fail" for row in quantized):
        opening = "These images can't show that a faster quantized file keeps the limits, so run"
    else:
        opening = "Don't quantize: run"
    text = f"{opening} {winner.file} on {words.runtime_name(winner.runtime)}, which takes {winner.ms:.3g} ms"
    if winner is not usual:
        text += f", at {winner.speedup.value:.2f}× the speed of {name(usual)}"
        text += ", and keeps the accuracy limits" + ("" if winner.verdict == "pass" else " as far as the images tell")
    second = next((row for row in rows if row.keeps_limits and row is not winner), None)
    if second and intervals.speedup(second.timing.rounds_ms, winner.timing.rounds_ms).low <= 1:
        text += f"; the timer can't tell it from {name(second)}"
    return f"{text}."


def code(row: Row, feed: Feed) -> str:
    """`feed` is one input as the file itself takes it."""
    arrays = ", ".join(f"{key!r}: np.zeros({x.shape}, {x.dtype.name!r})" for key, x in feed.items())
    running = _CODE[row.runtime].format(file=repr(str(row.file)))
    return f"import numpy as np\nfeed = {{{arrays}}}  # put your prepared input here\n{running}"
