"""From S3 units and a speaker vector to a mel spectrogram, by guided flow matching."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.diffusion_head.flow import guided, solve
from vocable.layers.conv import Conv
from vocable.layers.linear import Linear
from vocable.layers.modules import in_dtype_of
from vocable.layers.relative import RelativeTransformer
from vocable.tokenizers.taste.cosyvoice.config import VocoderSettings
from vocable.tokenizers.taste.cosyvoice.unet import NormedConv, UNet

_STEPS, _GUIDANCE = 10, 0.7
_SMOOTHING_LAYERS = 4


class MelFlow(nn.Module):
    def __init__(self, settings: VocoderSettings) -> None:
        super().__init__()
        width, mels = settings.encoder_width, settings.mels
        self.embedding, self.speaker = nn.Embedding(settings.units, width), Linear(settings.speaker_width, mels)
        self.encoder = RelativeTransformer(
            width, width, settings.encoder_depth, settings.encoder_heads, settings.encoder_hidden
        )
        self.narrow = Linear(width, mels)
        self.smooth = nn.Sequential(*(NormedConv(mels, mels, groups=1) for _ in range(_SMOOTHING_LAYERS)))
        self.content = Conv(mels, mels, 1)
        self.unet = UNet(settings)

    def forward(self, units: Tensor, speaker: Tensor, noise: Tensor) -> Tensor:
        """units [n], speaker [width] and noise [frames, mels] to a mel like the noise, over which the units spread."""
        encoded = self.narrow(self.encoder(self.embedding(units)[None]))
        content = self.content(self.smooth(F.interpolate(encoded.mT, len(noise)).mT), {})[0]
        voice = self.speaker(in_dtype_of(self.speaker, F.normalize(speaker, dim=0)))
        condition = torch.cat([content, voice.expand_as(content)], 1)
        conditions = torch.stack([condition, torch.zeros_like(condition)])

        def velocity(x: Tensor, time: Tensor) -> Tensor:
            inputs = in_dtype_of(self.unet, torch.cat([x[:, 0].expand(2, -1, -1), conditions], 2))
            return guided(self.unet(inputs, time[0, 0]).float().transpose(0, 1), _GUIDANCE)

        return solve(velocity, noise[:, None], _STEPS, cosine=True)[:, 0]
