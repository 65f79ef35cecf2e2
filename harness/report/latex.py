"""Tables as LaTeX that fits the page.

LaTeX neither wraps a cell nor breaks a `tabular` across pages. So headers and long cells are
wrapped here, and a table that is still too wide or too long is split into several parts.
"""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from harness.report.document import Table

MAX_WIDTH_PT = 465.0  # 6.5 inches: a letter page with margins of one inch
MAX_LINES_PER_PART = 44
COLUMN_PADDING_PT = 8.0  # twice the \tabcolsep of `_PREAMBLE`
EM_PT = 8.5  # the em of Computer Modern at 8 pt
MIN_HEADER_LINE_LENGTH = 8
TEXT_LINE_LENGTHS = (80, 60, 44, 32, 24)  # tried in turn until the table fits

_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they would be arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
# Upper bounds of glyph widths in em. Other ASCII characters have 0.56, and all others 1.
_CHARACTER_WIDTHS = {
    **dict.fromkeys(" .,:;'!|ilfjt()[]-rsI", 0.4),
    **dict.fromkeys("0123456789acegoz/*", 0.5),
    **dict.fromkeys("ABCDEFGHJKLNOPQRSTUVXYZw&+<=>@", 0.78),
    **dict.fromkeys("MWm%#", 1.03),
}
_PREAMBLE = r"\fontsize{8}{10}\selectfont\setlength{\tabcolsep}{4pt}%"
_SCALE_TO_LINE_WIDTH = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
)


@dataclass(frozen=True)
class _Column:
    """The lines of a column's header, followed by those of each cell."""

    cells: list[list[str]]
    alignment: str

    @property
    def width_pt(self) -> float:
        widths = (estimate_width_em(line) for cell in self.cells for line in cell)
        return EM_PT * max(widths) + COLUMN_PADDING_PT


def escape_latex(text: str) -> str:
    return "".join(_ESCAPES.get(character, character) for character in " ".join(text.split()))


def estimate_width_em(text: str) -> float:
    return sum(_CHARACTER_WIDTHS.get(c, 0.56 if c.isascii() else 1.0) for c in text)


def render_latex(table: Table, note: str = "") -> str:
    """Return `table` as LaTeX for `\\input`, with its caption in a comment and `note` below it."""
    for line_length in TEXT_LINE_LENGTHS:
        columns = [_wrap_column(table, header, line_length) for header in table.columns]
        if _measure_width_pt(columns) <= MAX_WIDTH_PT:
            break
    key_count = next((i for i, column in enumerate(columns) if column.alignment == "r"), 1)
    parts = [
        _render_tabular(column_group, row_indices, note)
        for column_group in _split_columns(columns, max(key_count, 1))
        for row_indices in _split_rows(column_group)
    ]
    lines = [
        f"% {escape_latex(table.caption)}",
        r"% Needs \usepackage{booktabs}. With graphicx it also shrinks to fit a narrower column.",
    ]
    if len(parts) == 1:
        lines += [r"\noindent{" + _PREAMBLE, parts[0] + "}%"]
    else:
        lines += [
            "% Its parts can break across pages if it is not inside a float.",
            r"\ifinner\vbox\fi{\par" + _PREAMBLE,
            "\\medskip\n".join(parts) + "}%",
        ]
    return "\n".join(lines) + "\n"


def _wrap_column(table: Table, header: str, line_length: int) -> _Column:
    cells = [textwrap.wrap(row.get(header, ""), line_length) for row in table.rows]
    lengths = [len(line) for cell in cells for line in cell] + list(map(len, header.split()))
    header_length = min(max(MIN_HEADER_LINE_LENGTH, *lengths), line_length)
    alignment = "l" if header in table.text_columns else "r"
    return _Column([textwrap.wrap(header, header_length), *cells], alignment)


def _measure_width_pt(columns: list[_Column]) -> float:
    return sum(column.width_pt for column in columns)


def _split_columns(columns: list[_Column], key_count: int) -> list[list[_Column]]:
    """Split `columns` into groups that fit, each starting with the columns that name a row."""
    if _measure_width_pt(columns) <= MAX_WIDTH_PT:
        return [columns]
    while key_count > 1 and _measure_width_pt(columns[:key_count]) > 0.6 * MAX_WIDTH_PT:
        key_count -= 1
    groups = [columns[: key_count + 1]]
    for column in columns[key_count + 1 :]:
        if _measure_width_pt([*groups[-1], column]) > MAX_WIDTH_PT:
            groups.append(columns[:key_count])
        groups[-1].append(column)
    return groups


def _split_rows(columns: list[_Column]) -> Iterator[list[int]]:
    """Yield the row indices of each part. Row 0, the header, is in all of them."""
    heights = [max(map(len, cells)) for cells in zip(*(c.cells for c in columns), strict=True)]
    indices = [0]
    for index, height in enumerate(heights[1:], start=1):
        if len(indices) > 1 and sum(heights[i] for i in indices) + height > MAX_LINES_PER_PART:
            yield indices
            indices = [0]
        indices.append(index)
    yield indices


def _render_cell(column: _Column, row_index: int) -> str:
    lines = list(map(escape_latex, column.cells[row_index]))
    if column.alignment == "r":
        lines = [f"$-${line[1:]}" if line.startswith("-") else line for line in lines]
        lines = [line.replace(_ESCAPES["~"], r"$\sim$") for line in lines]
    if len(lines) < 2:
        return "".join(lines)
    position = "t" if row_index else "b"
    opening = rf"\begin{{tabular}}[{position}]{{@{{}}{column.alignment}@{{}}}}"
    return opening + r"\\".join(lines) + r"\end{tabular}"


def _render_tabular(columns: list[_Column], row_indices: list[int], note: str) -> str:
    header, *rows = (
        " & ".join(_render_cell(column, index) for column in columns) + r" \\"
        for index in row_indices
    )
    note_length = max(int(_measure_width_pt(columns) / (0.52 * EM_PT)), 40)
    note_rows = [
        rf"\multicolumn{{{len(columns)}}}{{@{{}}l}}{{{escape_latex(line)}}} \\"
        for line in textwrap.wrap(note, note_length)
    ]
    lines = [
        rf"\sbox0{{\begin{{tabular}}{{{''.join(column.alignment for column in columns)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule" + (r"\addlinespace" if note_rows else ""),
        *note_rows,
        r"\end{tabular}}%",
        _SCALE_TO_LINE_WIDTH + r"\box0",
    ]
    return "\n".join(lines)
