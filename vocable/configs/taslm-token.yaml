# TASLM-token on Qwen, for GPUs and thousands of hours. Set tokenizer= to a trained TASTE.
backbone: Qwen/Qwen2.5-1.5B-Instruct
tune: lora
lora: {rank: 64, alpha: 128}
head: codes
text: {kind: backbone}
layouts: {aligned: 1}
codes: {temperature: 0.5}
train:
  steps: 100000
  batch_seconds: 4000
  lr: 5.0e-5
  warmup_steps: 1000
  decay_share: 1
  decay_shape: cosine
  precision: bf16
  strategy: zero2
  valid_every: 1000
  save_every: 1000
