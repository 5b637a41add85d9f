# One small model that both speaks and transcribes a small vocabulary, from minutes of a few speakers.
# To follow a voice that it has never heard, it needs coarser, noisier inputs than `tiny`.
preset: tiny
scratch: {layers: 2}
layouts: {interleaved: 1, asr: 2}
speech: {width: 64, noise: 1.0, offset: 0.6}
voice: {seconds: 0.5}
data:
  augment: {copies: 3, speed: 0.12, gain_db: 20}
train: {steps: 1200, batch_seconds: 25, lr: 4.0e-3}
