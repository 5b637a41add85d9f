# A small AR+DiT from scratch that speaks and transcribes after an hour or two of speech, on a CPU.
tokenizer: mimi
head: flow
stop_weight: 0.3
scratch: {layers: 5, width: 160, heads: 4, feedforward: 448}
text: {kind: phones}
layouts: {interleaved: 2, asr: 1}
voice: {seconds: 1.6, share: 0.7}
speech: {width: 256, noise: 0.6, dropout: 0.1}
ctc: {weight: 0.3}
flow:
  network: dit
  width: 160
  layers: 2
  heads: 2
  window: 2
  history_noise: 0.6
  unconditioned: 0.1
  guidance: 0.7
  steps: 4
  temperature: 0.5
data: {shuffle_words: 0.35}
train:
  steps: 6800
  batch_seconds: 60
  optimizer: muon
  lr: 8.0e-3
  weight_decay: 0.1
  warmup_steps: 50
  decay_share: 0.7
