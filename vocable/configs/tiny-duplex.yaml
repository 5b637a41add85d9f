# One small model that both speaks and transcribes a small vocabulary, from minutes of a few speakers.
# To follow a voice that it has never heard, it needs far noisier inputs than `tiny`.
preset: tiny
scratch: {layers: 2}
text: {kind: sentencepiece}
layouts: {interleaved: 0, tts: 1, asr: 3}
speech: {noise: 1.5, offset: 0.7, dropout: 0.1}
voice: {share: 0}
data:
  augment: {copies: 3, speed: 0.12, gain_db: 20}
train: {steps: 1200, batch_seconds: 25, lr: 4.0e-3}
