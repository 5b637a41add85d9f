# TASTE at the size of its paper, with Mimi's codes as the units, for GPUs and thousands of hours.
recipe: taste
text: {kind: sentencepiece, size: 8000}
stages: {text: 50000, continuous: 150000}
train:
  steps: 400000
  batch_seconds: 1280
  lr: 4.0e-4
  warmup_steps: 5000
  clip: 5
  precision: bf16
  strategy: zero2
  valid_every: 2000
  save_every: 2000
