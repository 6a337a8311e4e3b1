"""A factory or a torchvision model, as an ONNX file."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from octavo.config.spec import Spec
from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.pytorch import checkpoint, exporter, factory
from octavo.pytorch.shape import image_shape
from octavo.sources import cache
from octavo.sources.fetch import fetch

log = logging.getLogger(__name__)


def from_factory(spec: Spec, base: Path, out: Path, example: Any = None) -> Spec:
    """Never cached, since a factory may read anything. Returns what the weights say of the model.

    Without an `example` of its input, the module takes images.
    """
    if spec.train and not spec.weights:
        raise OctavoError(
            f'{spec.source} has "train:" and no "weights:". Training is a stage of the pipeline: run "dvc repro", '
            "or give a checkpoint with -S weights=FILE."
        )
    shape = image_shape(spec) if example is None else None
    weights = checkpoint.read(fetch(spec.weights, base, spec.sha256)) if spec.weights else None
    classes = weights.classes if weights else None
    module = factory.build(spec, base, len(classes) if classes else None)
    if weights:
        weights.load_into(module)
    else:
        log.info('%s has no "weights:", so it keeps those that its factory gave it.', spec.source)
    if shape:
        exporter.export(module, shape, out)
    else:
        exporter.export_module(module, example, out)
    return Spec(source=spec.source, classes=classes)


def from_torchvision(spec: Spec, base: Path) -> tuple[Path, Spec]:
    from octavo.pytorch import vision

    name, pretrained = spec.source.partition(":")[2].lower(), not spec.weights
    defaults = vision.defaults(name, pretrained)
    path, shape = fetch(spec.weights or vision.url(name), base, spec.sha256), image_shape(spec, defaults)

    def fill(draft: Path) -> None:
        try:
            weights = checkpoint.read(path)
        except OctavoError:
            cache.forget_download(path)
            raise
        if name.startswith("densenet"):  # its published weights have dots in names, which modules no longer may
            renamed = {re.sub(r"\.(norm|conv)\.([12])\.", r".\1\2.", k): v for k, v in weights.tensors.items()}
            weights = replace(weights, state_dicts=(weights.state_dicts[0]._replace(tensors=renamed),))
        weights.load_into(module := vision.build(name, spec.args, pretrained))
        exporter.export(module, shape, draft / "model.onnx")

    made_by = cache.made_by(("torch", "torchvision", "onnxscript", "onnx", "onnx-ir"), "pytorch/*.py", "graph/tidy.py")
    key = (name, spec.args, pretrained, files.sha256(path), shape, made_by)
    return cache.ensure(cache.entry("exports", *key), fill) / "model.onnx", defaults
