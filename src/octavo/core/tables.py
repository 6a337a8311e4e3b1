"""Tables, in a terminal and in a CSV file."""

import re
import sys

from rich import box
from rich.console import Console
from rich.table import Table


def plain_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def console() -> Console:
    """A pipe or a log has no edge to fold at, and a folded line can't be searched."""
    return Console(width=None if sys.stdout.isatty() else 1000)


def inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    formula = isinstance(cell, str) and re.match(r"(?!-\d+(\.\d+)?\Z)[=+\-@\t\r]", cell)
    return f"'{cell}" if formula else cell
