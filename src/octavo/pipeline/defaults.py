"""The default models where their hosts are out of reach. A source that the user named never falls back."""

from dataclasses import dataclass

from octavo.config.params import Data, Params
from octavo.datasets.builtin import PHOTOGRAPHS
from octavo.sources.mirror import CIFAR10, IMAGENETTE
from octavo.sources.probe import unreachable

# The default entry that comes from a hub: its name, source and data.
RESNET18 = ("resnet18", "hf://timm/resnet18.a1_in1k", "imagenet")


@dataclass(frozen=True)
class Choice:
    """The data that a model gets, or None where it is skipped. `note` gives the cause and the remedy."""

    data: Data | None
    note: str | None = None


def choose(params: Params) -> dict[str, Choice]:
    data = {name: params.data_of(name) for name in params.models}
    hosted = {entry.source for entry in data.values() if entry.source in (CIFAR10, IMAGENETTE)}
    hubs = {name: spec.source for name, spec in params.models.items() if (name, spec.source, spec.data) == RESNET18}
    causes = unreachable([*hosted, *hubs.values()])

    choices = {}
    for name, entry in data.items():
        spec = params.models[name]
        key = f"data.{spec.data}.source" if spec.data in params.data else f"models.{name}.data"
        remedy = f"Bring real data with: dvc exp run -S {key}=FOLDER_OR_ARCHIVE"
        if cause := causes.get(hubs.get(name, "")):
            remedy = f"Bring the model with: dvc exp run -S models.{name}.source=FILE.onnx"
            choices[name] = Choice(None, f"{name} is skipped, as its hub is out of reach ({cause}). {remedy}")
        elif not (cause := causes.get(entry.source)):
            choices[name] = Choice(entry)
        elif entry.source == CIFAR10 or (spec.train and not spec.weights):
            choices[name] = Choice(None, f"{name} is skipped, as its data is out of reach ({cause}). {remedy}")
        else:
            used = "scored" if entry.calibration else "calibrated and scored"
            note = (
                f"{name} is {used} on crops of photographs, so its accuracy is not verified: "
                f"its data is out of reach ({cause}). {remedy}"
            )
            choices[name] = Choice(Data(source=PHOTOGRAPHS, calibration=entry.calibration), note)
    return choices
