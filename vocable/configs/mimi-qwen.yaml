# A full-size model that speaks, transcribes and continues: Qwen2.5-0.5B over Mimi's latents, for GPUs and a large corpus.
tokenizer: mimi
backbone: Qwen/Qwen2.5-0.5B
head: flow
text: {kind: backbone}
layouts: {tts: 6, asr: 2, speech: 1}
speech: {width: 256, noise: 0.3}
flow: {width: 1024, layers: 4, draws: 2, steps: 8}
train:
  steps: 100000
  batch_seconds: 2000
  lr: 2.0e-4
  warmup_steps: 1000
  precision: bf16
  strategy: zero2
  compile: true
  valid_every: 1000
  save_every: 1000
