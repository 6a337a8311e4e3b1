"""Everything known of one model and recipe. Reports and MLflow runs are made from this alone."""

from typing import Any

from pydantic import model_validator

from octavo.config.spec import Frozen, Spec
from octavo.config.stored import Stored
from octavo.measure.benchmark import Benchmark
from octavo.measure.layers import Layer
from octavo.measure.makers.base import ToolCheck
from octavo.measure.status import ON_STAND_INS, TITLES, CheckStatus, Status, stored_status
from octavo.metrics.statistics import Estimate
from octavo.targets import target_of
from octavo.tasks import metric_named
from octavo.tasks.changes import Right


class FileDigest(Frozen):
    sha256: str
    bytes: int


class Images(Frozen):
    """A set of images. `sha256` covers their contents and labels, wherever they lie.

    `stand_in` marks crops of photographs that replace the real data. `note` is for the reader.
    """

    name: str
    sha256: str
    samples: int
    labelled: bool
    stand_in: bool = False
    note: str | None = None


class Scores(Frozen):
    """One model's metrics. `per_class` holds top-1 or mAP, and `per_output` dB.

    `class_counts` says how many images or objects each class's score rests on.
    """

    metrics: dict[str, Estimate]
    per_class: dict[str, float] = {}
    per_output: dict[str, float] = {}
    class_counts: dict[str, int] = {}


class Example(Frozen):
    """An image whose answer changed: each model's answer in words, and drawn on a JPEG thumbnail in base64.

    `finding` says what changed, and `right` which model the labels agree with.
    """

    name: str
    change: float
    truth: str | None
    reference: str
    quantized: str
    reference_image: str
    quantized_image: str
    finding: str = ""
    right: Right | None = None


class NotFinite(Frozen):
    """For how many samples a file gave NaN or infinity where the float model didn't, with the first such case."""

    samples: int
    sample: str
    output: str


class FilePort(Frozen):
    """An input or output as a `.tflite` file has it. Its integers q stand for `scale * (q - zero_point)`."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    scale: float | None = None
    zero_point: int | None = None


class Evaluation(Stored):
    """The float model (`reference`) and the quantized one on the same images and runtime.

    `drops` is float less quantized for each labelled metric, paired over images, so a loss is negative where lower is
    better. `expected_drops` are those that the float model's own confidence predicts. Only results of earlier releases
    have a `class_offset`, by which the labels seemed to be off. `agreement` compares this
    runtime's quantized outputs with those of the runtime that the gate judges. Where the runtime can't run a file,
    `error` says why.
    """

    version: int = 3
    runtime: str
    samples: int = 0
    classes: int | None = None
    reference: Scores = Scores(metrics={})
    quantized: Scores = Scores(metrics={})
    drops: dict[str, Estimate] = {}
    examples: tuple[Example, ...] = ()
    class_offset: int | None = None
    agreement: dict[str, float] = {}
    agrees: bool | None = None
    error: str | None = None
    not_finite: NotFinite | None = None
    expected_drops: dict[str, Estimate] = {}
    precision: str | None = None  # that the runtime chose for the float model, where it has a choice
    one_answer: bool = False  # whether the float model gives nearly every image the same answer
    tools: tuple[ToolCheck, ...] = ()  # what the makers' own tools said of the quantized file
    file_inputs: tuple[FilePort, ...] = ()  # where they are not the float model's
    file_outputs: tuple[FilePort, ...] = ()


class Check(Frozen):
    """One limit of the gate. `sentence` says the outcome in plain words.

    `key` is its name under `gate.`, or else one of the checks that no setting changes: `not_finite`, `samples`,
    `baseline`, `float_layers` and `tool`. `metric` names the metric that it judged, if any.
    """

    key: str
    limit: float
    estimate: Estimate
    status: CheckStatus
    point_passes: bool
    sentence: str
    images_needed: int | None = None
    metric: str | None = None


class Action(Frozen):
    """What to do about the check of that `key`: `why` in a sentence, and the `lines` to paste."""

    key: str
    why: str
    lines: tuple[str, ...]


class Figure(Frozen):
    """What a search measured of one file for one limit, such as `gate.max_flips` or `quant.max_error`.

    `judged` is the number that was held against the `limit`: the estimate, with the search's margin if it takes one.
    """

    key: str
    words: str
    estimate: Estimate
    judged: float
    limit: float
    upper: bool

    @property
    def room(self) -> float:
        """The share of the limit that is to spare. It is negative where the limit is missed."""
        return (self.limit - self.judged if self.upper else self.judged - self.limit) / (abs(self.limit) or 1e-9)


class Trial(Frozen):
    """One file that a search tried, as scored on calibration images and timed on the machine that made it.

    Before version 3 of a result, it had neither `figures` nor `speedup_interval`.
    """

    integer_layers: int
    metric: str
    score: Estimate
    speedup: float
    size_ratio: float
    keeps_limits: bool
    chosen: bool = False
    figures: tuple[Figure, ...] = ()
    speedup_interval: tuple[float, float] | None = None

    @property
    def deciding(self) -> Figure | None:
        """The figure that missed its limit by most, or else the one that came nearest to it."""
        return min(self.figures, key=lambda figure: figure.room, default=None)


class Quantization(Stored):
    """What the quantizer tells beside the file. `notes` say what stayed in float or was left out, and why."""

    version: int = 3
    layers: tuple[Layer, ...]
    notes: tuple[str, ...] = ()
    trials: tuple[Trial, ...] = ()


class Verdict(Frozen):
    """`summary` is the answer in a sentence or two, and `reasons` holds the checks that didn't pass.

    `eligible` says that the file may be champion: it passes, or is undecided with passing point estimates, and its
    accuracy was `verified`, which takes real images that it was not fitted to.
    """

    status: Status
    eligible: bool
    verified: bool
    summary: str
    reasons: tuple[str, ...]
    checks: tuple[Check, ...]
    images_needed: int | None = None
    actions: tuple[Action, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """Up to version 2, a result on stand-in images said that it passed, or was undecided."""
        if not isinstance(stored, dict) or "status" not in stored:
            return stored
        status = stored_status(stored["status"], stored.get("verified", True))
        return stored if status == stored["status"] else stored | {"status": status, "summary": ON_STAND_INS}

    @property
    def title(self) -> str:
        """The status as a heading: "Passes", "Fails", "Undecided" or "Not verified"."""
        return TITLES[self.status]

    @property
    def tone(self) -> CheckStatus:
        """Three colours serve the four verdicts."""
        return "undecided" if self.status == "not verified" else self.status

    def blocks(self, strict: bool = False) -> bool:
        """Whether `octavo quantize` exits with 3. Under `strict`, all but a pass do."""
        return self.status == "fail" or (strict and self.status != "pass")


class Result(Stored):
    """`metric` names the score that versions are ranked by. `speedup` is float's time over the quantized file's.

    `source_sha256` is the hash of the ONNX model that the float file `reference` was made from.
    """

    version: int = 3
    name: str
    spec: Spec
    reference: FileDigest
    quantized: FileDigest
    calibration_data: Images | None
    evaluation_data: Images
    evaluations: tuple[Evaluation, ...]
    benchmarks: tuple[Benchmark, ...]
    layers: tuple[Layer, ...] = ()
    notes: tuple[str, ...] = ()
    metric: str
    speedup: Estimate
    verdict: Verdict
    trials: tuple[Trial, ...] = ()
    source_sha256: str | None = None

    @property
    def float_weights(self) -> str:
        """The hash that tells one training from another. Up to version 2, a result had only the float file's."""
        return self.source_sha256 or self.reference.sha256

    @property
    def file_name(self) -> str:
        """A name to suggest for the quantized file."""
        return f"{self.name}.int8{target_of(self.spec.quant).suffix}"

    @property
    def judged_runtime(self) -> str:
        return target_of(self.spec.quant).runtime

    @property
    def evaluation(self) -> Evaluation:
        """That of the runtime which the gate judges."""
        return next(evaluation for evaluation in self.evaluations if evaluation.runtime == self.judged_runtime)

    @property
    def benchmark(self) -> Benchmark:
        """That of the runtime which the gate judges."""
        return next(benchmark for benchmark in self.benchmarks if benchmark.runtime == self.judged_runtime)

    @property
    def score(self) -> Estimate:
        return self.evaluation.quantized.metrics[self.metric]

    @property
    def higher_is_better(self) -> bool:
        return metric_named(self.metric).higher_is_better

    @property
    def size_ratio(self) -> float:
        return self.quantized.bytes / self.reference.bytes
