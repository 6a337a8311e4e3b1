"""Which recipes each engine has. Light to import, since the pipeline checks this on every run."""

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError


def check(spec: Spec) -> None:
    """Refuses a recipe that its engine lacks."""
    quant = spec.quant
    if quant.engine == "onnxruntime":
        from octavo.quantizer import stock

        stock.check(quant)
        return
    refusals = {
        "activations=int8 needs mode=static": quant.activations == "int8" and quant.mode != "static",
        "activations=int8 needs weights=int8": quant.activations == "int8" and quant.weights == "uint8",
        "target=accelerator has no mode=dynamic": quant.target == "accelerator" and quant.mode == "dynamic",
        "mode=fp16 takes no max_error": quant.mode == "fp16" and quant.max_error is not None,
    }
    for reason in (reason for reason, refused in refusals.items() if refused):
        raise OctavoError(f"quant: in the octavo engine, {reason}. Change one of the two.")
