"""A block written all in float and all in integers, each with the work that the cost model counts for it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import onnx

from octavo.config.spec import Quant, Spec
from octavo.graph.exact.channels import find_chains
from octavo.graph.exact.trace import Feed
from octavo.quantizer.backends import backend_of
from octavo.quantizer.calibration.collect import calibrate
from octavo.quantizer.fitting.examples import Corrections
from octavo.quantizer.fitting.fit import fit
from octavo.quantizer.network import costs
from octavo.quantizer.network.feeds import Feeds
from octavo.quantizer.network.rewritten import Network
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.network.steps import Kind, can_be_channelwise
from octavo.quantizer.planning.layout import lay_out
from octavo.quantizer.planning.placement import Placement
from octavo.quantizer.planning.plan import Plan, PlanOptions
from octavo.targets.cpus import Amounts, Cpu

FORMS = ("float", "integers", "channelwise")


def written_forms(path: Path, feed: Feed, quant: Quant, cpu: Cpu) -> Iterator[tuple[Amounts, onnx.ModelProto]]:
    """The third form, where swishes keep a scale for each channel, is left out for a block that has none."""
    scheme = replace(Scheme.of(quant), cpu=cpu)
    backend = backend_of(scheme.target)
    statistics = calibrate(path, [feed], Spec(source=path.name, quant=quant))
    for name in FORMS:
        network = Network.load(path, Feeds.of([feed]), scheme)
        steps, chains = network.steps, find_chains(network.model.graph)
        integer = frozenset(step for step in steps if name != "float" and step.kind is not Kind.FLOAT)
        swishes = frozenset(step for step in integer if name == "channelwise" and can_be_channelwise(step))
        if name == "channelwise" and (scheme.target.scales.one_in_swish or not swishes):
            return
        made = {step.output for step in integer if step.kind is not Kind.LAYER_TO_FLOAT}
        parts = [
            *(costs.in_integers(s, chains, cpu) if s in integer else costs.in_float(s, cpu.block) for s in steps),
            *(costs.channelwise(step, cpu) for step in swishes),
            *map(costs.conversion, made ^ {value for step in integer for value in step.operands}),
        ]
        amounts: Amounts = defaultdict(float)
        for key, count in (item for part in parts for item in part.items()):
            amounts[key] += count
        placement = Placement(integer, swishes, frozenset(() if integer else steps))
        unfitted = lay_out(network, statistics, Plan(placement, {}), PlanOptions())
        fitted = fit(unfitted, backend.simulator(unfitted), network.feeds, Corrections(refit=False, means=False))
        yield amounts, onnx.load_from_string(backend.write(fitted))
