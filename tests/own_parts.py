"""Parts as a user would plug them in."""

import numpy as np
import torch

from examples.encodec import Encodec

HUM_JUDGE = ["none", "words=py:own_parts.HumJudge"]


class SmallEncodec(Encodec):
    levels = 4


def make_encodec(folder):
    from transformers import EncodecConfig, EncodecModel

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = EncodecModel(
            EncodecConfig(hidden_size=8, codebook_dim=8, num_filters=2, codebook_size=16, num_lstm_layers=1)
        )
        for layer in model.quantizer.layers:
            layer.codebook.embed.normal_(std=0.1)
    model.save_pretrained(folder)
    return folder


class Plugged:
    def __init__(self, name, device):
        pass


class HumJudge(Plugged):
    """It hears a word for each quarter of a second."""

    def check(self, language):
        pass

    def transcribe(self, audios, language):
        return [" ".join(["one", "red"][n % 2] for n in range(round(4 * audio.seconds))) for audio in audios]


class Spectrum(Plugged):
    def __call__(self, audio):
        return np.abs(np.fft.rfft(audio.mono(16000).numpy(), 4096))


class Counting(Plugged):
    """A text costs a nat for each of its letters."""

    def __call__(self, prompt, text):
        return len(text), len(text.split())
