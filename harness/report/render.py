"""Write a report's page, README, figures, tables and audio."""

import base64
import hashlib
import io
import logging
import re
import warnings
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from harness.report import selection
from harness.report.audio import export_audio
from harness.report.csv_export import render_csv
from harness.report.document import FigureBlock, Section, Table, UtteranceList
from harness.report.figures.style import THEME, add_header
from harness.report.generated_files import replace_generated_files
from harness.report.latex import render_latex
from harness.report.outline import build_outline
from harness.results import ExperimentResults, find_workdir

PAGE_FILE = "index.html"
README_FILE = "README.md"
# An underscore inside a word is not markup, and field names have many.
_MARKDOWN_SYNTAX = re.compile(r"([\\`*\[\]<>|#~$&]|(?<![^\W_])_|_(?![^\W_]))")


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\1", " ".join(text.split()))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("harness.report"),
    autoescape=jinja2.select_autoescape(["html.j2"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"markdown": escape_markdown, "kind": lambda block: type(block).__name__}


def render_report(
    results: ExperimentResults, directory: Path, workdir: Path | None = None
) -> list[Section]:
    """Write the report of `results`, and return its sections.

    Args:
        results: The trials.
        directory: The report directory, which must exist.
        workdir: The directory that corpus paths are relative to, for the audio of the worst
            utterances. The default is the one whose reports/ holds `directory`.
    """
    sections = build_outline(results)
    figure_files: dict[str, bytes] = {}
    table_files = {}
    images = {}
    references = []
    for section in sections:
        for block in section.blocks:
            if isinstance(block, FigureBlock):
                png, pdf = _render_figure(block, section.note)
                figure_files |= {f"{block.name}.png": png, f"{block.name}.pdf": pdf}
                images[block.name] = base64.b64encode(png).decode()
            elif isinstance(block, Table) and block.rows:
                table_files[f"{block.name}.tex"] = render_latex(block, section.note).encode()
                table_files[f"{block.name}.csv"] = render_csv(block).encode()
            elif isinstance(block, UtteranceList):
                references += [utterance.audio for utterance in block.utterances]
    replace_generated_files(directory / "figures", figure_files)
    replace_generated_files(directory / "tables", table_files)
    workdir = workdir or find_workdir(directory.resolve())
    script = resources.files("harness.report").joinpath("templates/page.js").read_text()
    context = {
        "title": results.experiment,
        "sections": sections,
        "images": images,
        "audio_paths": export_audio(references, directory, workdir),
        "selection": selection,
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    pages = {
        name: _TEMPLATES.get_template(f"{name}.j2").render(context).encode()
        for name in (PAGE_FILE, README_FILE)
    }
    replace_generated_files(directory, pages)
    return sections


def draw_figure(block: FigureBlock, note: str) -> Figure:
    """Return the laid-out figure with its title and `note`. Call it within the `THEME` context."""
    figure = block.draw()
    add_header(figure, block.title, note)
    FigureCanvasAgg(figure)
    # One layout serves both formats. With an engine, `savefig` would also draw each twice.
    engine = figure.get_layout_engine()
    assert engine is not None, "add_header sets the layout engine"
    engine.execute(figure)
    figure.set_layout_engine(None)
    return figure


def _render_figure(block: FigureBlock, note: str) -> tuple[bytes, bytes]:
    """Return the figure as PNG and as PDF."""
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    bitmap = io.BytesIO()
    pdf = io.BytesIO()
    with matplotlib.rc_context(THEME), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a glyph that no font has is drawn as a box
        figure = draw_figure(block, note)
        figure.savefig(bitmap, format="tiff")
        # Without a creation date, a second rendering gives the same bytes.
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return _encode_palette_png(bitmap), pdf.getvalue()


def _encode_palette_png(bitmap: io.BytesIO) -> bytes:
    """A palette halves the size, which counts twice because the page embeds every figure."""
    image = Image.open(bitmap)
    output = io.BytesIO()
    palette_image = image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
    palette_image.save(output, "png", dpi=image.info["dpi"])
    return output.getvalue()
