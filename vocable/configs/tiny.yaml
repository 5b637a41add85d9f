# A small model from scratch that learns one voice from about an hour of speech, on a CPU.
tokenizer: mimi
head: flow
stop_weight: 0.3
scratch: {layers: 4, width: 128, heads: 4, feedforward: 384}
text: {kind: phones}
layouts: {interleaved: 1}
speech: {width: 256, noise: 0.6, dropout: 0.2}
flow: {width: 256, layers: 2, steps: 4, temperature: 0.5}
codes: {depth_layers: 1, depth_width: 64, train_codebooks: false, temperature: 0}
data: {shuffle_words: 0.35}
train:
  steps: 3000
  batch_seconds: 40
  optimizer: muon
  lr: 8.0e-3
  weight_decay: 0.1
  warmup_steps: 50
  decay_share: 0.7
