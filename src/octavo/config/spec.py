"""A model's spec: one file, or one `models.<name>` entry of params.yaml."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from octavo.config import spelling

# The name of a task or a target. Its owner lies above this package, so `models/schema.py` checks it.
Name = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
Numbering = Literal["ids", "consecutive", "text", "names", "coco"]
BoxForm = Literal["xywh", "xyxy", "cxcywh"]


class Frozen(BaseModel):
    """Immutable, and refuses keys that it doesn't know."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Settings(Frozen):
    """What people type: a number may stand for a name, a choice takes any letter case, and a blank is the default."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, typed: Any) -> Any:
        return spelling.settings(typed, cls.model_fields) if isinstance(typed, dict) else typed


class Preprocess(Settings):
    """Resizing, then `(pixel / divide - mean) / std` in the order of `channels`."""

    size: Annotated[tuple[PositiveInt, PositiveInt] | None, spelling.SIZE] = None
    resize: Literal["center_crop", "stretch", "letterbox", "stretch_crop", "border"] = "center_crop"
    crop_fraction: Annotated[float, Field(gt=0, le=1)] = 0.875
    pad: Annotated[int, Field(ge=0, le=255)] = 114
    align: Literal["center", "top_left"] = "center"
    interpolation: Literal["bilinear", "bicubic", "area", "nearest", "lanczos"] = "bilinear"
    channels: Literal["rgb", "bgr", "gray"] = "rgb"
    divide: PositiveFloat = 255
    mean: Annotated[float | tuple[float, ...], spelling.CHANNELS] = 0
    std: Annotated[PositiveFloat | tuple[PositiveFloat, ...], spelling.CHANNELS] = 1
    rounding: Literal["nearest", "torchvision", "transformers"] = "nearest"


class Labels(Settings):
    """How a data set's labels are read for this model. What is left out, the data's layout and names settle."""

    numbering: Numbering | None = None
    offset: int | None = None
    map: dict[str, str] = {}
    ignore: Annotated[tuple[NonNegativeInt, ...], spelling.NAMES] = ()
    boxes: BoxForm | None = None
    sizes: Literal["listed", "real"] | None = None
    check: bool = True

    def over(self, other: "Labels") -> "Labels":
        """These keys, and the other's where these say nothing. Their maps and ignored values add up."""
        both = {"map": other.map | self.map, "ignore": tuple(sorted({*other.ignore, *self.ignore}))}
        stated = self.model_dump(exclude_defaults=True)
        return other.model_copy(update=stated | {key: value for key, value in both.items() if key in stated})


Column = Literal["box", "score", "class", "count", "x", "y", "other"]
ScoreKind = Literal["logits", "probabilities", "classes"]
OutputBoxes = Literal["centres", "corners", "corners_yx", "cells"]


class Reading(Settings):
    """How the decoder reads one model's outputs. What is left out is settled once, from the graph and a trial run."""

    form: Literal["table", "heads", "rows"] | None = None
    outputs: Annotated[tuple[str, ...], spelling.NAMES] = ()
    columns: Annotated[tuple[Column, ...], spelling.WORDS] = ()
    scores: ScoreKind | None = None
    boxes: OutputBoxes | None = None
    units: Literal["pixels", "shares"] | None = None


class Quant(Settings):
    """The recipe."""

    engine: Literal["octavo", "onnxruntime"] = "octavo"
    mode: Literal["static", "dynamic", "weights", "fp16"] = "static"
    per_channel: bool = True
    activations: Literal["uint8", "int8"] = "uint8"
    int16: bool | None = None
    weights: Literal["int8", "uint8", "int4"] = "int8"
    calibration: Literal["auto", "mse", "minmax", "percentile", "entropy"] = "auto"
    samples: PositiveInt | Literal["all"] = 256
    input: Literal["float", "uint8"] = "float"
    layout: Literal["nhwc", "nchw"] = "nhwc"
    output: Literal["raw", "answers"] = "raw"
    target: Name = "portable"
    machine: str | None = None
    search: bool = False
    max_error: NonNegativeFloat | None = None
    exclude: Annotated[tuple[str, ...], spelling.NAMES] = ()

    @property
    def searches(self) -> bool:
        """`max_error` is a limit of the search, so it starts one too."""
        return self.search or self.max_error is not None


class Gate(Settings):
    """The limits that a quantized file must keep. `min_float` left out depends on the task.

    Each metric adds a key of its own, such as `max_flips`, with the default that its `Limit` states.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float] = Field(init=False)

    max_drop: float = 1.0
    min_speedup: NonNegativeFloat = 1.0
    max_size: PositiveFloat = 0.55
    min_float: NonNegativeFloat | None = None
    max_file_kb: PositiveFloat | None = None
    max_ram_kb: PositiveFloat | None = None

    @model_validator(mode="before")
    @classmethod
    def _blanks_are_defaults(cls, typed: Any) -> Any:
        if not isinstance(typed, dict):
            return typed
        return {key: value for key, value in typed.items() if value is not None or key in cls.model_fields}


class Train(Settings):
    epochs: PositiveInt = 5
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 0.003
    seed: int = 0


class Spec(Settings):
    version: int = 3
    source: str
    sha256: str | None = None
    args: dict[str, Any] = {}
    weights: str | None = None
    train: Train | None = None
    task: Name | None = None
    decode: str | None = None
    reading: Reading = Reading()
    preprocess: Preprocess = Preprocess()
    outputs: Annotated[tuple[str, ...], spelling.NAMES] = ()
    shapes: dict[str, Annotated[tuple[PositiveInt, ...], spelling.SHAPE]] = {}
    opset: PositiveInt | None = None
    classes: Annotated[tuple[str, ...] | str | None, spelling.CLASSES] = None
    anchors: Annotated[tuple[tuple[float, ...], ...] | None, spelling.ANCHORS] = None
    data: str | None = None
    quant: Quant = Quant()
    gate: Gate = Gate()
    metric: str | None = None
    labels: Labels = Labels()


def located(spec: Spec, base: Path) -> Spec:
    """The spec with `quant.machine` as an absolute path, which is how the engines take it."""
    if not spec.quant.machine:
        return spec
    path = (base / Path(spec.quant.machine).expanduser()).absolute()
    return spec.model_copy(update={"quant": spec.quant.model_copy(update={"machine": str(path)})})
