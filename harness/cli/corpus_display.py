"""The text output of the `data` command."""

from typing import Any

from harness.cli.display import print_line, show_table
from harness.report.document import Table

MAX_LISTED_ITEMS = 10
CONTENT_MESSAGES = {
    "digits": "Digits: {clips:,} transcripts have them ({examples}). They are trained on and "
    "scored as written, so '7' and 'seven' differ.",
    "annotation_tags": "Annotation tags: {clips:,} transcripts have them ({examples}). The basic "
    "normalizer removes tags.",
    "narrowband": "Narrowband audio: {clips:,} clips have nothing above about 4 kHz ({examples}). "
    "If most do, set features.high_hz=4000.",
}


def show_corpus(summary: dict[str, Any]) -> None:
    """Print one result of `summarize_corpora`."""
    suffix = " (synthetic speech)" if summary["synthetic"] else ""
    tokens = summary.get("tokens", {})
    print_line(f"{summary['name']}{suffix}, fingerprint {summary['fingerprint'][:16]}")
    _show_rows([_format_split(name, split, tokens) for name, split in summary["splits"].items()])
    _show_rows(
        [
            {"Shared by": " and ".join(overlap["splits"])}
            | {name.title(): str(overlap[name]) for name in ("speakers", "sentences", "audio")}
            for overlap in summary["overlaps"]
        ]
    )
    if tokens:
        print_line(
            f"Training utterances with too few frames for their {tokens['count']} "
            f"{tokens['kind']} tokens:"
        )
        _show_rows(
            [
                {"Downsampling": label}
                | {
                    factor: f"{rates[family]:.1f}%"
                    for factor, rates in summary["infeasible"].items()
                }
                for family, label in (("ctc", "CTC, hybrid"), ("rna", "RNA, MoChA"))
            ]
        )
    _show_accounting(summary)
    for name, message in CONTENT_MESSAGES.items():
        if (finding := summary["content"][name])["clips"]:
            print_line(message.format(**finding | {"examples": ", ".join(finding["examples"])}))
    for note in summary["notes"]:
        print_line(note)


def _show_rows(rows: list[dict[str, str]]) -> None:
    if rows:
        show_table(Table("", "", rows, (next(iter(rows[0])),)))


def _format_split(name: str, split: dict[str, Any], tokens: dict[str, Any]) -> dict[str, str]:
    rates = {
        title: f"{tokens[key][name]:.1f}%"
        for title, key in (("OOV rate", "unseen_words"), ("Unspellable", "unspellable_words"))
        if name in tokens.get(key, ())
    }
    return {
        "Split": name,
        "Clips": f"{split['utterances']:,}",
        "Hours": f"{split['hours']:.2f}",
        "Words": f"{split['words']:,}",
        "Speakers": str(split["speakers"] or "?"),
        "Seconds: min median max": " ".join(f"{value:.1f}" for value in split["seconds"].values()),
        "Skipped": str(split["skipped"]),
        "No words": str(split["empty_transcripts"] or ""),
        **rates,
    }


def _show_accounting(summary: dict[str, Any]) -> None:
    splits = summary["splits"]
    used_count = sum(split["utterances"] for split in splits.values())
    skipped_count = sum(split["skipped"] for split in splits.values())
    unused_count = sum(item["rows"] or 0 for item in summary["unused"])
    table_names = list(summary["tables"])
    ellipsis = ", ..." if len(table_names) > MAX_LISTED_ITEMS else ""
    print_line(
        f"Rows: {summary['rows_found']:,} found, {used_count:,} used, {skipped_count:,} skipped as "
        f"bad clips, {unused_count:,} not used. Read from: "
        f"{', '.join(table_names[:MAX_LISTED_ITEMS])}{ellipsis}"
    )
    if summary["segment_columns"]:
        print_line(f"Segments are selected by: {', '.join(summary['segment_columns'])}")
    if summary["columns"]:
        print_line(f"Other columns, for evaluation.group_by: {', '.join(summary['columns'])}")
    for name, split in splits.items():
        _show_list(
            [f"Skipped from {name}: {c['id']}: {c['reason']}" for c in split["skipped_clips"]]
        )
    _show_list([f"Not read as a list of clips: {item['reason']}" for item in summary["non_tables"]])


def _show_list(lines: list[str]) -> None:
    for line in lines[:MAX_LISTED_ITEMS]:
        print_line(line)
    if len(lines) > MAX_LISTED_ITEMS:
        print_line(f"--json names all {len(lines):,}.")
