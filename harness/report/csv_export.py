"""Tables as CSV for a spreadsheet."""

import csv
import io
import re

from harness.report.document import Table

_NUMBER = r"-?[\d,]+(?:\.\d+)?"
_INTERVAL = re.compile(rf"({_NUMBER}) to ({_NUMBER})")
# A spreadsheet evaluates a cell that starts like a formula, unless an apostrophe precedes it.
_FORMULA_START = re.compile(r"^(?='*[=+\-@\t\r])")


def render_csv(table: Table) -> str:
    """Return `table` with plain numbers, and with each interval in two columns."""
    columns = []
    for header in table.columns:
        cells = [row.get(header, "") for row in table.rows]
        if header in table.text_columns:
            columns.append(list(map(_escape_formula, [header, *cells])))
        elif any(map(_INTERVAL.fullmatch, cells)):
            matches = list(map(_INTERVAL.fullmatch, cells))
            for group, bound in enumerate(("low", "high"), start=1):
                bounds = [_format_number_cell(match[group]) if match else "" for match in matches]
                columns.append([f"{header}, {bound}", *bounds])
        else:
            columns.append([_escape_formula(header), *map(_format_number_cell, cells)])
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(zip(*columns, strict=True))
    return output.getvalue()


def _escape_formula(cell: str) -> str:
    return _FORMULA_START.sub("'", cell)


def _format_number_cell(cell: str) -> str:
    return cell.replace(",", "") if re.fullmatch(_NUMBER, cell) else _escape_formula(cell)
