"""octavo machine"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from octavo.cli.options import HostName


def machine(
    out: Annotated[Path, typer.Option("-o", metavar="FILE.json", help="The file to write.")],
    host: HostName = None,
) -> None:
    """Measure a CPU's kernels, so that files can be planned for it."""
    from octavo.commands.destination import MACHINE, check_destination
    from octavo.machine.measure import measure_machine

    check_destination(out, MACHINE)
    found = measure_machine(host)
    found.save(out)
    print(
        f"Wrote {out} for {found.cpu} ({found.cpu_class}), which multiplies in int8 at {found.int8_gain:.2f}× its "
        f"speed in float. The fitted costs are typically within {found.typical_error:.0%} of the timings.\n"
        f"Plan for it with: -S {shlex.quote(f'quant.machine={out}')}"
    )
