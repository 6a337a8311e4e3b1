"""Who takes part in a race: on each runtime the float model, and a file for the target that suits it."""

from dataclasses import dataclass, field
from pathlib import Path

from octavo import runtimes
from octavo.config.spec import Spec
from octavo.measure.result import Evaluation, Quantization
from octavo.measure.timing import Timing
from octavo.runtimes.base import Feed, Runner
from octavo.targets import TARGETS, Target, native_target, target_of


@dataclass(eq=False)
class Entry:
    """A file on a runtime, where `target` is None for float. The race fills in the rest as it goes."""

    runtime: str
    target: Target | None
    path: Path
    spec: Spec
    runner: Runner = field(init=False)
    feed: Feed = field(init=False)
    quantization: Quantization = field(init=False)
    timing: Timing = field(init=False)
    evaluation: Evaluation = field(init=False)

    @property
    def target_name(self) -> str | None:
        return self.target.name if self.target else None

    @property
    def has_jit(self) -> bool:
        return runtimes.runtime_named(self.runtime).has_jit

    @property
    def is_reference(self) -> bool:
        """Whether it is the float32 model on the default runtime, which all others are compared with."""
        return self.target is None and self.runtime == runtimes.DEFAULT


def target_for(runtime: str, cpu_class: str) -> Target | None:
    """The target that suits this runtime and CPU best, if it has one."""
    suited = (
        each
        for each in (native_target(cpu_class), *TARGETS.values())
        if each.runtime == runtime and each.stands_for(cpu_class) and not each.integer_only
    )
    return next(suited, None)


def line_up(spec: Spec, stem: Path, cpu_class: str) -> list[Entry]:
    """`stem` starts the path of each file."""
    entries = []
    for runtime in runtimes.RUNTIMES:
        target = target_for(runtime, cpu_class)
        suffix = target.suffix if target else ".onnx"
        entries.append(Entry(runtime, None, Path(f"{stem}.float{suffix}"), spec))
        if target:
            machine = spec.quant.machine if target.takes_machine_file else None
            quant = spec.quant.model_copy(update={"target": target.name, "machine": machine})
            if target_of(quant).runtime == runtime:  # the stock engine writes for one runtime only
                own = spec.model_copy(update={"quant": quant})
                entries.append(Entry(runtime, target, Path(f"{stem}.{target.name}{suffix}"), own))
    return entries
