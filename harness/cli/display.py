"""Print text and tables on the terminal."""

import sys
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable

from harness.report.document import Bullets, Section, Table, Text

# Users' text is never parsed as markup.
_PLAIN_TEXT: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
PIPE_WIDTH = 140
STDOUT_CONSOLE = Console(width=None if sys.stdout.isatty() else PIPE_WIDTH, **_PLAIN_TEXT)
STDERR_CONSOLE = Console(stderr=True, **_PLAIN_TEXT)


def print_line(message: str) -> None:
    """Print `message` on standard output, without wrapping it."""
    STDOUT_CONSOLE.print(message, soft_wrap=True)


def show_table(table: Table) -> None:
    """Print `table`. Only headers and text columns wrap, and only between words."""
    rich_table = RichTable(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False)
    columns = {name: [row.get(name, "") for row in table.rows] for name in table.columns}
    widths = {name: max(map(cell_len, [*name.split(), *cells])) for name, cells in columns.items()}
    for name in sorted(columns.keys() & table.text_columns, key=lambda name: -widths[name]):
        excess_width = sum(widths.values()) + 2 * len(widths) - STDOUT_CONSOLE.width
        words = " ".join([name, *columns[name]]).split()
        widths[name] = max(widths[name] - max(excess_width, 0), *map(cell_len, words))
    for name, width in widths.items():
        rich_table.add_column(
            name,
            justify="left" if name in table.text_columns else "right",
            width=width,
            overflow="fold",
        )
    for row in zip(*columns.values(), strict=True):
        rich_table.add_row(*row)
    STDOUT_CONSOLE.print(rich_table)


def show_section(section: Section) -> None:
    """Print the text, tables and lists of a report's `section`."""
    for index, block in enumerate(section.blocks):
        if isinstance(block, Text):
            STDOUT_CONSOLE.print(f"\n{block.text}")
        elif isinstance(block, Table):
            show_table(block)
            STDOUT_CONSOLE.print(f"{block.caption}\n")
        elif isinstance(block, Bullets):
            heading = f"{block.title}\n" if block.title else ""
            STDOUT_CONSOLE.print(heading + "".join(f"- {item}\n" for item in block.items))
        if index == 0 and section.note:
            STDOUT_CONSOLE.print(section.note)
