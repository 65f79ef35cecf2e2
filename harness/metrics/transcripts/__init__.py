"""Transcript files of other toolkits: Kaldi text, NIST trn, CTM, JSON lines and tables."""

from harness.metrics.transcripts.reader import match_transcripts, read_transcripts
from harness.metrics.transcripts.transcript import Transcript, TranscriptRole

__all__ = ["Transcript", "TranscriptRole", "match_transcripts", "read_transcripts"]
