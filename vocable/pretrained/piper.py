"""A Piper voice, to make speech with word times where there are no recordings. Piper is GPL, and optional."""

import numpy as np
from huggingface_hub import hf_hub_download

from vocable.audio import Audio
from vocable.errors import import_extra
from vocable.hub import fetching

_REPOSITORY = "rhasspy/piper-voices"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"  # trained on LJ Speech, which is public domain
# Piper starts in the middle of the first sound, and after a codec "Mary" is then heard as "very".
_LEAD_SECONDS = 0.16


class Reader:
    def __init__(self, seed: int, voice: str = _VOICE) -> None:
        piper = import_extra("piper", "demo", "The demo")
        # The voice draws its noise inside the network.
        import_extra("onnxruntime", "demo", "The demo").set_seed(seed % 2**31)
        with fetching("voice", _REPOSITORY):
            weights, config = (hf_hub_download(_REPOSITORY, name) for name in (voice, f"{voice}.json"))
        self._voice = piper.PiperVoice.load(weights, config, include_alignments=True)
        self._settings = piper.SynthesisConfig

    def can_time(self, sentence: str) -> bool:
        """Whether each written word is one spoken word. Piper runs some together, such as "in the"."""
        spoken = self._voice.phonemize(sentence)
        return len(spoken) == 1 and len("".join(spoken[0]).split()) == len(sentence.split())

    def read(self, sentence: str, length: float = 1.0) -> tuple[Audio, list[tuple[float, float, str]]]:
        """A sentence that `can_time` accepts, at `length` times its usual one, and each word's times in seconds."""
        (chunk,) = self._voice.synthesize(sentence, self._settings(length_scale=length), include_alignments=True)
        samples = lead = round(_LEAD_SECONDS * chunk.sample_rate)
        starts = [lead / chunk.sample_rate]
        for phoneme in chunk.phoneme_alignments:
            samples += int(phoneme.num_samples)
            if phoneme.phoneme == " ":
                starts.append(samples / chunk.sample_rate)
        audio = Audio(np.pad(chunk.audio_float_array * 0.7, (lead, 0)), chunk.sample_rate)  # Piper peaks at full scale.
        words = sentence.split()
        ends = [*starts[1 : len(words)], audio.seconds]
        return audio, list(zip(starts[: len(words)], ends, words, strict=True))
