# AISHELL-1, Mandarin, 150 h (Bu et al., Apache 2.0), from a third party's copy. One GPU a trial.
extends: librispeech-100
data:
  source: carlot/AIShell
  name: aishell
  speaker_pattern: 'S\d{4}'
tokens: {kind: char}
# About three characters a second leave room for longer frames.
encoder: {downsampling: 8}
budget: {parameters: 24000000, epochs: 30}
