"""The audio of the utterances that a page shows, read from the prepared corpus."""

import io
import wave
from collections.abc import Iterable
from pathlib import Path

from harness.data.audio import SAMPLE_RATE, convert_float_to_pcm
from harness.data.corpus import Corpus
from harness.errors import InputError
from harness.report.document import AudioReference
from harness.report.generated_files import MANIFEST_FILE, replace_generated_files
from harness.storage import compute_hash

AUDIO_DIRECTORY = "audio"
NO_AUDIO_MARKER = ".no-audio"  # a report directory that has this file never gets audio


def export_audio(
    references: Iterable[AudioReference], report_directory: Path, workdir: Path
) -> dict[AudioReference, str]:
    """Write each available utterance as a WAV file, and return its path relative to the page.

    The audio is kept out of the page, in a directory that git ignores, so that sharing or
    committing a report does not disclose a recording.
    """
    corpora: dict[str, Corpus] = {}
    paths = {}
    files = {}
    is_allowed = not (report_directory / NO_AUDIO_MARKER).exists()
    for reference in references if is_allowed else ():
        if reference.directory is None:
            continue
        corpus = corpora.setdefault(reference.directory, Corpus(workdir / reference.directory))
        if content := _encode_utterance(corpus, reference):
            name = f"{compute_hash(reference.content_hash, reference.utterance_id)[:16]}.wav"
            files[name] = content
            paths[reference] = f"{AUDIO_DIRECTORY}/{name}"
    directory = report_directory / AUDIO_DIRECTORY
    if files:
        replace_generated_files(directory, files | {".gitignore": b"*\n"})
    elif (directory / MANIFEST_FILE).is_file():
        replace_generated_files(directory, {})
        (directory / MANIFEST_FILE).unlink()
        if not any(directory.iterdir()):
            directory.rmdir()
    return paths


def _encode_utterance(corpus: Corpus, reference: AudioReference) -> bytes | None:
    """Return the WAV file, or None if the corpus is absent, damaged or has another test set."""
    try:
        if not corpus.compute_split_key(reference.test_set).startswith(reference.content_hash):
            return None
        rows = corpus.get_split(reference.test_set)
        waveform = corpus.read_waveform(rows.index[rows["id"] == reference.utterance_id][0])
    except (InputError, OSError, LookupError, ValueError):
        return None
    output = io.BytesIO()
    with wave.open(output, "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(convert_float_to_pcm(waveform).tobytes())
    return output.getvalue()
