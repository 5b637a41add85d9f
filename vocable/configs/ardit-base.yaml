# HoliTok's unified model, Base: Qwen2.5-0.5B between a patch encoder and an 18-layer DiT. For GPUs and a large corpus.
tokenizer: holitok-base
backbone: Qwen/Qwen2.5-0.5B
head: flow
text: {kind: backbone}
layouts: {tts: 5, asr: 1}
speech: {patch_ms: 160, whitening: 1}
adapter: {kind: patch, layers: 8, width: 1024, heads: 16}
flow:
  network: dit
  predicts: velocity
  width: 1024
  layers: 18
  heads: 16
  window: 16
  draws: 2
  unconditioned: 0.2
  guidance: 1.2
  steps: 10
  temperature: 1
train:
  steps: 200000
  batch_seconds: 2000
  accumulation: 8
  lr: 2.0e-4
  warmup_steps: 2000
  precision: bf16
  strategy: zero2
  compile: true
  valid_every: 1000
  save_every: 1000
