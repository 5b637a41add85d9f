# A small model from scratch that learns to answer a narrow kind of spoken question aloud.
preset: tiny
scratch: {layers: 3}
text: {kind: sentencepiece}
layouts: {interleaved: 1, asr: 2, qa: 4}
speech: {noise: 0.8, dropout: 0.1}
data: {shuffle_words: 0}
train: {steps: 1200, batch_seconds: 40, lr: 4.0e-3}
