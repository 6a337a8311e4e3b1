"""The whole way from resized pixels to finished answers: Octavo's file that does it all, beside NumPy around the rest.

python -m benchmarks.pixels_to_answers --case SPEC CALIBRATION EVALUATION [--case ...]
"""

from functools import partial
from statistics import geometric_mean

import numpy as np

from benchmarks.cases import NATIVE, ORT, Case, heading, parser, table
from benchmarks.clock import milliseconds
from octavo import runtimes
from octavo.config.spec import Preprocess
from octavo.core.parallel import cores
from octavo.datasets.images.preprocess import arrange, resize
from octavo.runtimes.base import Port, is_channels_last
from octavo.tasks import task_named
from octavo.tasks.recogniser import ModelInfo

IMAGES = 4


def normalizer(settings: Preprocess, port: Port):
    """As a careful user would write it: one copy, and no pass that changes nothing."""
    last = is_channels_last(port.shape)
    mean, std = (np.float32(x).reshape(-1 if last else (-1, 1, 1)) for x in (settings.mean, settings.std))
    scale, shift = 1 / (np.float32(settings.divide) * std), -mean / std
    scaled, shifted = (scale != 1).any(), shift.any()

    def normalize(pixels):
        x = arrange(pixels, settings)
        x = np.ascontiguousarray(x if last else x.transpose(2, 0, 1), np.float32)
        if scaled:
            x *= scale
        if shifted:
            x += shift
        return {port.name: x[None]}

    return normalize


def whole_way(case: Case, images, floats: list, name: str, runner: runtimes.Runner):
    """A ruined stock file finds nothing, which would be quick to decode. So each decodes what the float model gave."""
    if name == "Octavo":
        return lambda: [runner.run({runner.inputs[0].name: pixels[None]}) for pixels in images]
    normalize = normalizer(case.spec.preprocess, runner.inputs[0])
    if name == "raw":
        feeds = list(map(normalize, images))
        return lambda: list(map(runner.run, feeds))
    if not floats:
        names = [port.name for port in runner.outputs]
        floats += [dict(zip(names, runner.run(normalize(pixels)), strict=True)) for pixels in images]
    decoder = task_named(case.spec.task).decoder(case.spec, ModelInfo(case.spec.preprocess.size, floats[0]), case.base)
    return lambda: [(runner.run(normalize(x)), decoder.decode(found)) for x, found in zip(images, floats, strict=True)]


def main() -> None:
    arguments, rows, gains = parser(__doc__).parse_args(), [], []
    for given in arguments.case:
        case = Case.open(*given, arguments.work)
        data = case.sets.evaluation.first(IMAGES)
        images = [np.array(resize(data.read(record), case.spec.preprocess)[0]) for record in data.samples]
        paths = {
            "float": case.reference,
            "stock": case.stock(),
            "raw": case.quantized(NATIVE, target=NATIVE),
            "Octavo": case.quantized("answers", target=NATIVE, input="uint8", output="answers"),
        }
        files, job = {name: (path, ORT) for name, path in paths.items()}, partial(whole_way, case, images, [])
        one, every = (milliseconds(files, job, threads, loads=2, runs=4) for threads in (1, cores()))
        gains.append([min(times["float"], times["stock"]) / times["Octavo"] for times in (one, every)])
        ratios = (f"{ratio:.2f}×" for ratio in (*gains[-1], one["raw"] / one["Octavo"]))
        rows.append([case.name, *(f"{one[name] / len(images):.2f}" for name in ("float", "stock", "Octavo")), *ratios])
    header = ["model", "float, ms", "stock, ms", "Octavo, ms", "gain", "gain on all cores", "over the raw file alone"]
    print(heading(), "The gain is over the faster of float and stock.", end="\n\n")
    print(table(header, rows))
    print("\nGeometric means:", *(f"{geometric_mean(column):.2f}×" for column in zip(*gains, strict=True)))


if __name__ == "__main__":
    main()
