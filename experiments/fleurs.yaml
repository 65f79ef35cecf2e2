# FLEURS, about 10 h a language (Conneau et al., CC BY 4.0). Choose one with data.config.
extends: mls-polish
data:
  source: google/fleurs
  config: en_us
  text: transcription
