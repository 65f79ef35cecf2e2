# For sentences of your own: harness run pretrained data.source=DIRECTORY
# `default` on a frozen, streaming Whisper encoder. For a language other than English, set
# encoder.pretrained=openai/whisper-base.
extends: default
encoder:
  pretrained: openai/whisper-base.en
  chunk_ms: 640
  look_ahead_ms: 320
  layers: 3
