"""Markdown descriptions. MLflow keeps them in the tag where users write their notes."""

import re

from harness.storage import compute_hash

NOTE_TAG = "mlflow.note.content"
_END_MARKER = re.compile(r"\s*<!-- Write notes below this line\. (\w+) -->\s*")


def merge_description(generated: str, current: str, max_length: int) -> str:
    """Replace the generated part of `current`, and keep all that a user wrote or edited.

    Returns `current` unchanged if the result would exceed `max_length` characters.
    """
    generated = generated.strip()
    marker = f"<!-- Write notes below this line. {_compute_checksum(generated)} -->"
    merged = f"{generated}\n\n{marker}\n\n{extract_user_text(current)}".strip()
    return merged if len(merged) <= max_length else current


def extract_user_text(description: str) -> str:
    """Return what follows the end marker, preceded by the generated part if it was edited."""
    marker = _END_MARKER.search(description)
    if marker is None:
        return description
    generated = description[: marker.start()]
    notes = description[marker.end() :]
    return notes if marker[1] == _compute_checksum(generated) else f"{generated}\n\n{notes}".strip()


def escape_markdown(text: str) -> str:
    """Use character references, since MLflow's renderer ignores some backslash escapes."""
    special = r"[\\`*\[\]<>|#~&]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, lambda match: f"&#{ord(match[0])};", " ".join(text.split()))


def build_run_route(experiment_id: str, run_id: str, artifact_path: str = "") -> str:
    """Return a relative link to a run's page, or to one of its artifacts."""
    route = f"#/experiments/{experiment_id}/runs/{run_id}"
    return f"{route}/artifacts/{artifact_path}" if artifact_path else route


def _compute_checksum(text: str) -> str:
    return compute_hash(text.split())[:8]
