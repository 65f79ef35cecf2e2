# Multilingual LibriSpeech, Polish, 9 h (Pratap et al., CC BY 4.0). The cheapest Hub preset: about
# 200 MB, and within reach of a CPU.
extends: default
data:
  source: facebook/multilingual_librispeech
  config: polish
  name: mls-polish
  splits: {train: 9_hours, dev: dev, test: test}
tokens: {kind: subword, size: 128}
encoder: {layers: 8, look_ahead_ms: 160, dropout: 0.1}
augment: {time_masks_per_second: 1.0, frequency_masks: 2}
training: {learning_rate: 0.004, batch_size: 8, dev_checks: 10}
budget: {parameters: 3000000, epochs: 50}
rna: {size: 128}
rnnt: {size: 128}
neural_transducer: {size: 128}
mocha: {size: 128}
las: {size: 128}
hybrid: {size: 128}
