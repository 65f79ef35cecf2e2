"""Whisper and wav2vec2-style encoders as front ends, with chunked attention."""
