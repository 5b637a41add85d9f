"""The sizes of CosyVoice's vocoder. The defaults are those of CosyVoice-300M."""

from dataclasses import dataclass

SAMPLE_RATE = 22050
UNIT_RATE = 50
HOP = 256  # samples of a mel frame
HEAD_WIDTH = 64  # in the U-Net


@dataclass(frozen=True)
class VocoderSettings:
    units: int = 4096
    speaker_width: int = 192
    mels: int = 80
    encoder_width: int = 512
    encoder_depth: int = 6
    encoder_heads: int = 8
    encoder_hidden: int = 2048
    unet_width: int = 256
    unet_heads: int = 8
    unet_middle_stages: int = 12
    unet_stage_depth: int = 4
    pitch_width: int = 512
    hift_width: int = 512


def frames_of(units: int) -> int:
    """The whole mel frames that so many units last."""
    return units * SAMPLE_RATE // (UNIT_RATE * HOP)
