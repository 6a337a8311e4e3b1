"""octavo doctor"""

import typer

from octavo.cli.options import BAD_INPUT


def doctor() -> None:
    """Check the compiler, CPU, git state and store, and name each remedy. Exits with 2 where something is broken."""
    from octavo.project.doctor import examine

    problems = 0
    for finding in examine():
        problems += finding.level == "problem"
        print(f"{finding.level:8}{finding.topic:11}{finding.text}", flush=True)
        if finding.remedy:
            print(f"{'':19}Remedy: {finding.remedy}", flush=True)
    if problems:
        raise typer.Exit(BAD_INPUT)
