"""octavo check"""

from typing import Annotated

import typer

from octavo.cli.options import FAILED_GATE, Strict, quiet_stdout


def check(
    strict: Strict = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a table for a pull request's comment.")] = False,
) -> None:
    """Hold the project's last results to the gate, for CI.

    Exits with 3 where a model fails, is not verified or was skipped, and with 2 where a result is stale or missing.
    """
    with quiet_stdout():
        from octavo.project.check import check

        checked = check()
    if markdown:
        from octavo.project import check_table

        print(check_table.markdown(checked))
    else:
        from octavo.report.summary import show

        show(checked.results, checked.skipped)
    if checked.blocks(strict):
        raise typer.Exit(FAILED_GATE)
