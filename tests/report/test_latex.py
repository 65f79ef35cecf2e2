"""Compile tables with pdflatex, which reports a table that exceeds the page as an overfull box."""

import shutil
import subprocess

import pytest

from harness.report.document import Table
from harness.report.latex import escape_latex, render_latex
from tests.support import ROOT

requires_pdflatex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
ONE_INCH_MARGINS = r"\setlength{\textwidth}{6.5in}\setlength{\textheight}{9in}"


def create_oversized_table():
    row = {
        "System": "WM" * 60,
        "Problem": "\\input{x} $&%#_^~[*]|<> " * 12,
        **{f"A rather long header {index}": "-1,234,567.890" for index in range(14)},
    }
    return Table("oversized", "50% of\ncaptions", [row] * 12, ("System", "Problem"))


@requires_pdflatex
@pytest.mark.parametrize(
    "preamble",
    [ONE_INCH_MARGINS, r"\usepackage{graphicx}"],
    ids=["6.5 inches with booktabs alone", "4.8 inches with graphicx"],
)
def test_every_table_fits_the_page(tmp_path, preamble):
    sources = [path.read_text() for path in sorted(ROOT.glob("reports/*/tables/*.tex"))]
    assert len(sources) > 30
    sources.append(render_latex(create_oversized_table(), "A long note. " * 30))
    document = [
        rf"\documentclass{{article}}\usepackage{{booktabs}}{preamble}\begin{{document}}",
        *(f"{source}\n\\clearpage" for source in sources),
        r"\end{document}",
    ]
    (tmp_path / "tables.tex").write_text("\n".join(document))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "tables.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-2000:]
    assert [line for line in process.stdout.splitlines() if "Overfull" in line] == []


def test_split_table_keeps_every_cell():
    rows = [
        {"System": f"row{row}"} | {f"Column {column}": f"{row}.{column}00" for column in range(30)}
        for row in range(100)
    ]
    source = render_latex(Table("name", "", rows, ("System",)))
    assert source.count(r"\toprule") > 4
    assert {cell for row in rows for cell in row.values()} <= set(source.split())


def test_special_characters_are_escaped():
    assert escape_latex("a_b & 5%") == r"a\_b \& 5\%"
    assert r"\input" not in render_latex(create_oversized_table())
