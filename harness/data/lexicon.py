"""A prefix tree of tokenized words, and a reader of pronunciation dictionaries."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from harness.data.text import Normalizer
from harness.errors import InputError
from harness.storage import read_text

NUMBER_PATTERN = re.compile(r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# The pronunciation probability, then three silence statistics (Kaldi and Montreal Forced Aligner).
MAX_PROBABILITY_COLUMNS = 4


@dataclass(eq=False)
class WordTreeNode:
    """A token prefix.

    `WordTree.order[first:last]` are the words that have this prefix, and `order[first:ended]` are
    those that equal it.
    """

    token: int
    first: int
    ended: int
    last: int
    children: dict[int, "WordTreeNode"] = field(default_factory=dict)


class WordTree:
    """A prefix tree. `order` lists the word indices sorted by their token sequences."""

    def __init__(self, spellings: Iterable[list[int] | None]) -> None:
        """`spellings` holds each word's token ids. A word without any is omitted from the tree."""
        words = sorted((tokens, index) for index, tokens in enumerate(spellings) if tokens)
        self.order = [word_index for _, word_index in words]
        self.root = WordTreeNode(0, 0, 0, len(words))
        self.nodes: list[WordTreeNode] = []
        for position, (tokens, _) in enumerate(words):
            node = self.root
            for token in tokens:
                if token not in node.children:
                    node.children[token] = WordTreeNode(token, position, position, position)
                    self.nodes.append(node.children[token])
                node = node.children[token]
                node.last = position + 1
            node.ended = position + 1

    def get_initial_nodes(self, space: int | None) -> dict[int, WordTreeNode]:
        """Return the node for each token that can start an utterance, where `space` is omitted."""
        space_node = None if space is None else self.root.children.get(space)
        nodes = {token: node for token, node in self.root.children.items() if token != space}
        return nodes | (space_node.children if space_node else {})


def read_pronunciations(path: Path, normalizer: Normalizer | None = None) -> dict[str, list[str]]:
    """Read lines of a word, optional probability columns, and phones.

    Args:
        path: A dictionary in the format of CMUdict, Kaldi or the Montreal Forced Aligner.
        normalizer: Applied to the words. The default is the `basic` normalizer.

    Returns:
        The phones of each normalized word. Among several entries, one whose spelling is already
        normalized takes precedence, then the most probable, then the first.
    """
    normalizer = normalizer or Normalizer()
    entries = _read_entries(path)
    has_probabilities = all(_is_probability(fields[0]) for _, fields in entries)
    pronunciations: dict[str, list[str]] = {}
    priorities: dict[str, tuple[bool, float]] = {}
    for spelling, fields in entries:
        column_count = _count_probability_columns(fields, has_probabilities)
        if column_count == len(fields):
            raise InputError(f"{path}: {spelling} has a probability but no phones.")
        word = normalizer(spelling)
        priority = (word.casefold() == spelling.casefold(), float(fields[0]) if column_count else 1)
        if word not in priorities or priority > priorities[word]:
            priorities[word] = priority
            pronunciations[word] = fields[column_count:]
    return pronunciations


def _read_entries(path: Path) -> list[tuple[str, list[str]]]:
    entries = []
    for line_number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip() and not line.lstrip().startswith((";;;", "#")):
            word, *fields = line.partition(" #")[0].split()
            if not fields:
                raise InputError(f"{path}, line {line_number}: {word} has no phones after it.")
            entries.append((re.sub(r"\(\d+\)$", "", word), fields))
    return entries


def _is_probability(text: str) -> bool:
    return bool(NUMBER_PATTERN.fullmatch(text)) and float(text) <= 1


def _count_probability_columns(fields: list[str], has_probabilities: bool) -> int:
    """Count the leading numeric columns. A bare digit can be a phone, as in X-SAMPA."""
    numbers = list(takewhile(NUMBER_PATTERN.fullmatch, fields[:MAX_PROBABILITY_COLUMNS]))
    decimal_positions = [i for i, number in enumerate(numbers, start=1) if not number.isdigit()]
    column_count = max(decimal_positions, default=int(has_probabilities))
    return (
        len(numbers) if column_count and len(numbers) == MAX_PROBABILITY_COLUMNS else column_count
    )
