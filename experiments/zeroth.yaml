# Zeroth-Korean, 52 h (CC BY 4.0). One GPU a trial. It names no speakers and has no dev set, so dev
# is single training clips whose sentences recur in training, and dev's figures flatter.
extends: librispeech-100
data:
  source: Bingsu/zeroth-korean
tokens: {kind: char}
encoder: {layers: 8}
budget: {parameters: 14000000, epochs: 40}
