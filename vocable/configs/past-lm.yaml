# The speech-only language model of PAST's paper: about 300M parameters over PAST's codes, for GPUs and a large corpus.
tokenizer: past
head: codes
scratch: {layers: 24, width: 1024, heads: 16, feedforward: 2688}
layouts: {speech: 1}
train:
  steps: 600000
  batch_seconds: 2000
  warmup_steps: 4000
  precision: bf16
  strategy: zero2
  compile: true
  valid_every: 2000
  save_every: 2000
