"""An ONNX file as an MLflow model, which `mlflow.pyfunc` loads and `mlflow models serve` answers with."""

import shutil
from importlib.metadata import version
from pathlib import Path

import mlflow.onnx
import onnx
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec

from octavo.tracking.store.names import MODEL_FILE

LOADER = Path(__file__).with_name("octavo_pyfunc.py")


def package(file: Path, folder: Path, run_id: str | None, model_id: str | None) -> None:
    graph = onnx.load(file, load_external_data=False)
    mlflow.onnx.save_model(
        graph,
        str(folder),
        mlflow_model=Model(run_id=run_id, model_id=model_id),
        signature=signature(file),
        pip_requirements=[f"{name}=={version(name)}" for name in ("onnx", "onnxruntime")],
        onnx_execution_providers=["CPUExecutionProvider"],
        save_as_external_data=False,
    )
    _take_images_too(folder)
    # MLflow serializes the model anew, and a version is known by the hash of the very bytes that were measured.
    shutil.copyfile(file, folder / MODEL_FILE)


def _take_images_too(folder: Path) -> None:
    """Puts our loader in place of MLflow's own. The signature stays, but the loader enforces it, and only on arrays."""
    (folder / "code").mkdir()
    shutil.copyfile(LOADER, folder / "code" / LOADER.name)
    model = Model.load(folder)
    model.flavors["python_function"] |= {"loader_module": LOADER.stem, "code": "code"}
    model.signature._is_signature_from_type_hint = True
    model.save(folder / "MLmodel")


def signature(file: Path) -> ModelSignature:
    graph = onnx.load(file, format="protobuf", load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    return ModelSignature(Schema([*_tensors(inputs)]), Schema([*_tensors(list(graph.output))]))


def _tensors(values: list[onnx.ValueInfoProto]) -> list[TensorSpec]:
    return [
        TensorSpec(
            onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
            [size.dim_value or -1 for size in value.type.tensor_type.shape.dim],
            value.name,
        )
        for value in values
    ]
