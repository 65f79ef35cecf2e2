# The same race in a quarter of the time.
extends: race-280
budget:
  seconds: 70
