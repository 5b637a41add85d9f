# The same with causal convolutions, LSTMs and attention, so that it encodes and decodes 20 ms at a time.
preset: past
codec: {streams: true}
