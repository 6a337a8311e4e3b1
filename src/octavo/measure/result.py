"""Everything known of one model and recipe. Reports and MLflow runs are made from this alone."""

from typing import Literal

from octavo.config.spec import Frozen, Spec
from octavo.config.stored import Stored
from octavo.measure.benchmark import Benchmark
from octavo.measure.layers import Layer
from octavo.metrics.statistics import Estimate as Estimate
from octavo.targets import target_of
from octavo.tasks import metric_named

Status = Literal["pass", "fail", "undecided"]


class ModelFile(Frozen):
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
    """One model's metrics. `per_class` holds top-1 or mAP, and `per_output` dB."""

    metrics: dict[str, Estimate]
    per_class: dict[str, float] = {}
    per_output: dict[str, float] = {}


class Example(Frozen):
    """An image whose answer changed: each model's answer in words, and drawn on a JPEG thumbnail in base64."""

    name: str
    change: float
    truth: str | None
    reference: str
    quantized: str
    reference_image: str
    quantized_image: str


class NotFinite(Frozen):
    """For how many samples a file gave NaN or infinity where the float model didn't, with the first such case."""

    samples: int
    sample: str
    output: str


class Evaluation(Stored):
    """The float model (`reference`) and the quantized one on the same images and runtime.

    `drops` is float less quantized for each labelled metric, paired over images. `class_offset` is set where the
    float model's answers fit the labels far better once that number is added to them. `agreement` compares this
    runtime's quantized outputs with those of the runtime that the gate judges. Where the runtime can't run a file,
    `error` says why. `expected_drops` are those that the float model's own confidence predicts. Version 1 had neither
    those nor `not_finite`.
    """

    version: int = 2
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


class Check(Frozen):
    """One limit of the gate. `sentence` says the outcome in plain words.

    `key` is its name under `gate.`, or else `not_finite` or `samples`, the two checks that no setting changes.
    """

    key: str
    limit: float
    estimate: Estimate
    status: Status
    point_passes: bool
    sentence: str
    images_needed: int | None = None


class Action(Frozen):
    """What to do about the check of that `key`: `why` in a sentence, and the `lines` to paste."""

    key: str
    why: str
    lines: tuple[str, ...]


class Trial(Frozen):
    """One file that `quant.search` tried, as scored on the calibration images and timed on the machine that made it."""

    integer_layers: int
    metric: str
    score: Estimate
    speedup: float
    size_ratio: float
    keeps_limits: bool
    chosen: bool = False


class Verdict(Frozen):
    """`summary` is the answer in a sentence or two, and `reasons` holds the checks that didn't pass.

    `eligible` says that the file may be champion: it passes, or is undecided with passing point estimates, and its
    accuracy was `verified` on real images.
    """

    status: Status
    eligible: bool
    verified: bool
    summary: str
    reasons: tuple[str, ...]
    checks: tuple[Check, ...]
    images_needed: int | None = None
    actions: tuple[Action, ...] = ()

    def blocks(self, strict: bool = False) -> bool:
        """Whether it should stop a release. Under `strict`, all but a pass on real images do."""
        return self.status == "fail" or (strict and not (self.status == "pass" and self.verified))


class Result(Stored):
    """`metric` names the score that versions are ranked by. `speedup` is float's time over the quantized file's."""

    version: int = 2
    name: str
    spec: Spec
    reference: ModelFile
    quantized: ModelFile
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
