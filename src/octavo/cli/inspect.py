"""octavo inspect"""

from octavo.cli.options import Json, Model, Overrides, print_json, quiet_stdout


def inspect(model: Model, overrides: Overrides = None, json: Json = False) -> None:
    """Describe a model: inputs, outputs, size, FLOPs, what runs in int8, tensors to cut at, and provenance."""
    from octavo.commands import inspect as job
    from octavo.models.resolve import resolve

    with quiet_stdout():
        found = job.inspect(resolve(model, overrides or (), images=False))
    if json:
        print_json(found.model_dump(mode="json"))
    else:
        print(found.text())
