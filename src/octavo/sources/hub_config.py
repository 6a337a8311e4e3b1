"""What a hub repository's own files say of its model: task, preprocessing and class names."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from octavo.config.reading import validate
from octavo.config.spec import Preprocess, Spec
from octavo.core.errors import OctavoError
from octavo.sources import processors
from octavo.sources.hub import Repository

log = logging.getLogger(__name__)


class _Head(NamedTuple):
    """The task and decoder for one kind of output layer. None leaves the choice to the graph."""

    task: str | None
    decode: str | None = None
    has_classes: bool = True


# These score their classes under one softmax. The later DETRs give each class a sigmoid.
_SOFTMAX_DETECTORS = ("DetrForObjectDetection", "YolosForObjectDetection", "TableTransformerForObjectDetection")
# The one place where a publisher's model gets its task. transformers ends an architecture's name with its head, as in
# "DetrForObjectDetection", and a backbone alone ends with "Model". A timm model counts as one of those two kinds.
_HEADS = {
    "ForImageClassification": _Head("classify"),
    **dict.fromkeys(_SOFTMAX_DETECTORS, _Head("detect", "detr")),
    "ForObjectDetection": _Head("detect", "rtdetr"),
    "ForSemanticSegmentation": _Head("semantic"),
    "Model": _Head("embed", has_classes=False),
}
_OTHER_HEAD = _Head(None, has_classes=False)


def is_timm(config: Mapping[str, Any]) -> bool:
    return "architecture" in config


def defaults(repository: Repository, exported: bool, warn: bool = True) -> Spec:
    """With `warn`, says which of the publisher's settings Octavo cannot follow.

    An ONNX file's task may be told from its outputs, but an `exported` model's features are not class scores.
    """
    source, config = f"hf://{repository.name}", repository.settings("config.json")
    head, labels = _head(config), config.get("label_names" if is_timm(config) else "id2label")
    if isinstance(labels, dict):
        labels = [labels.get(str(index), str(index)) for index in range(len(labels))]
    fields: dict[str, Any] = {
        "source": source,
        "task": head.task or ("generic" if exported else None),
        "decode": head.decode,
        "classes": labels if head.has_classes and isinstance(labels, list) else None,
    }
    reading = _preprocessing(repository, config)
    for difference in reading.differences if warn else ():
        log.warning("%s: %s", source, difference)
    preprocess = validate(Preprocess, reading.settings, source)
    if not is_timm(config) and processors.reduces_labels(_processor_settings(repository)):
        fields["labels"] = {"offset": -1}
    return validate(Spec, fields, source).model_copy(update={"preprocess": preprocess})


def _head(config: Mapping[str, Any]) -> _Head:
    if is_timm(config):
        return _HEADS["Model" if config.get("num_classes") == 0 else "ForImageClassification"]
    name = str((config.get("architectures") or [""])[0])
    if "ForImageClassification" in name:  # some go on, as in "DeiTForImageClassificationWithTeacher"
        return _HEADS["ForImageClassification"]
    endings = (head for ending, head in _HEADS.items() if name.endswith(ending) and ending not in _SOFTMAX_DETECTORS)
    return _HEADS.get(name) or next(endings, _OTHER_HEAD)


def _preprocessing(repository: Repository, config: Mapping[str, Any]) -> processors.Reading:
    try:
        if is_timm(config):
            return processors.from_timm(config.get("pretrained_cfg", config))
        return processors.from_transformers(_processor_settings(repository), str(config.get("model_type")))
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise OctavoError(
            f"hf://{repository.name}: its preprocessing settings are malformed ({type(error).__name__}: {error}). "
            "Use another revision, or download the model and give its file."
        ) from error


def _processor_settings(repository: Repository) -> Mapping[str, Any]:
    """As in transformers, the newer file wins where a repository has both."""
    older = repository.settings("preprocessor_config.json")
    try:
        return repository.settings("processor_config.json").get("image_processor") or older
    except OctavoError:
        if not older:
            raise
        return older  # the hub is out of reach, and the cache was filled without asking for the newer file
