"""A file as an MLflow model, which `mlflow.pyfunc` loads and `mlflow models serve` answers with."""

import shutil
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import mlflow.onnx
import onnx
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec

from octavo.quantizer.model_file import ModelFile
from octavo.runtimes.base import Port
from octavo.tracking.store.names import MODEL_STEM

LOADER = Path(__file__).with_name("octavo_pyfunc.py")


def package(file: ModelFile, folder: Path, run_id: str | None, model_id: str | None) -> None:
    model, name = Model(run_id=run_id, model_id=model_id, signature=signature(file)), MODEL_STEM + file.suffix
    if file.is_onnx:  # the one kind that MLflow has a flavour for
        mlflow.onnx.save_model(
            onnx.load(file.path, format="protobuf", load_external_data=False),
            str(folder),
            mlflow_model=model,
            pip_requirements=[f"{library}=={version(library)}" for library in ("onnx", "onnxruntime")],
            onnx_execution_providers=["CPUExecutionProvider"],
            save_as_external_data=False,
        )
    # Our loader takes images too. The signature stays, but the loader enforces it, and only on arrays.
    (folder / "code").mkdir(parents=True)
    shutil.copyfile(LOADER, folder / "code" / LOADER.name)
    ours = {"loader_module": LOADER.stem, "code": "code", "data": name}
    model.flavors["python_function"] = model.flavors.get("python_function", {}) | ours
    model.signature._is_signature_from_type_hint = True
    model.save(folder / "MLmodel")
    # MLflow serializes the model anew, and a version is known by the hash of the very bytes that were measured.
    shutil.copyfile(file, folder / name)


def signature(file: ModelFile) -> ModelSignature:
    inputs, outputs = file.ports()
    return ModelSignature(_schema(inputs), _schema(outputs))


def _schema(ports: Sequence[Port]) -> Schema:
    """MLflow writes a free size as -1."""
    shapes = ([size if isinstance(size, int) and size > 0 else -1 for size in port.shape] for port in ports)
    return Schema([TensorSpec(port.dtype, shape, port.name) for port, shape in zip(ports, shapes, strict=True)])
