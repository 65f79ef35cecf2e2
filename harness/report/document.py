"""The blocks of a report, independent of the output format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # commands that only print a table must not import matplotlib
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Text:
    """A paragraph. The page highlights a lead paragraph."""

    text: str
    is_lead: bool = False


@dataclass(frozen=True)
class Bullets:
    """A list, under an optional heading."""

    items: list[str]
    title: str = ""


@dataclass(frozen=True)
class Table:
    """A table of formatted cells.

    Attributes:
        name: The stem of its LaTeX and CSV files.
        caption: The text above it.
        rows: For each row, its cells by column header.
        text_columns: The headers of the left-aligned columns. The others hold numbers.
        is_collapsed: Whether the page hides it until it is clicked.
    """

    name: str
    caption: str
    rows: list[dict[str, str]]
    text_columns: tuple[str, ...] = ()
    is_collapsed: bool = False

    @property
    def columns(self) -> list[str]:
        """The headers of the columns that are not empty."""
        headers = dict.fromkeys(header for row in self.rows for header in row)
        return [header for header in headers if any(row.get(header) for row in self.rows)]


@dataclass(frozen=True)
class FigureBlock:
    """A figure.

    Attributes:
        name: The stem of its PNG and PDF files.
        title: The text that is drawn at its top.
        caption: The text below it.
        draw: Returns the figure without its title.
    """

    name: str
    title: str
    caption: str
    draw: Callable[[], "Figure"]


@dataclass(frozen=True)
class AudioReference:
    """An utterance of a prepared corpus, whose `directory` is relative to the workdir."""

    directory: str | None
    test_set: str
    content_hash: str
    utterance_id: str


@dataclass(frozen=True)
class AlignedUtterance:
    """An utterance as (reference word, hypothesis word) pairs, with "" for a missing word."""

    title: str
    pairs: list[tuple[str, str]]
    audio: AudioReference

    def format_line(self, side: int) -> str:
        """Return the reference (`side` 0) or hypothesis (1), padded to align with the other."""
        words = ((pair[side] or "*").ljust(max(map(len, pair))) for pair in self.pairs)
        return " ".join(words).rstrip()


@dataclass(frozen=True)
class UtteranceList:
    title: str
    utterances: list[AlignedUtterance]
    is_collapsed: bool = False


@dataclass(frozen=True)
class Selector:
    """The form in which a reader limits delay and real-time factor.

    Attributes:
        candidates: The data for page.js, from `selection.serialize_candidates`.
        default_text: The selection without limits, for formats that run no script.
        command: The equivalent command line.
    """

    candidates: list[dict[str, Any]]
    default_text: str
    command: str


Block = Text | Bullets | Table | FigureBlock | UtteranceList | Selector


@dataclass(frozen=True)
class Section:
    """A titled sequence of blocks.

    Attributes:
        title: The heading.
        blocks: The content.
        note: A qualification of its numbers, which is repeated in each figure and LaTeX table.
        is_collapsed: Whether the page hides the blocks until the heading is clicked.
    """

    title: str
    blocks: list[Block] = field(default_factory=list)
    note: str = ""
    is_collapsed: bool = False
