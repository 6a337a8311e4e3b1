"""What the benchmark stage hands on."""

from octavo.config.stored import Stored
from octavo.measure.profile import Profile
from octavo.measure.timing import Timing
from octavo.runtimes.machine import Machine


class Benchmark(Stored):
    """The float and the quantized file, timed together on one runtime.

    Where the runtime can't run a file, its timing is None and `error` says why. Only the runtime that the gate judges
    gives profiles and `int8_gain`, which is how many times faster the CPU multiplies in int8 than in float.
    Version 1 had no `int8_gain`.
    """

    version: int = 2
    runtime: str
    machine: Machine
    reference: Timing | None = None
    quantized: Timing | None = None
    reference_profile: Profile | None = None
    quantized_profile: Profile | None = None
    int8_gain: float | None = None
    error: str | None = None
