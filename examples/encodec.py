"""EnCodec of `transformers` as a Vocable tokenizer: `py:examples.encodec.Encodec`."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import EncodecModel

from vocable.tokenizers import FrameTokenizer, TokenizerSpec, fingerprint


class Encodec(FrameTokenizer):
    source, levels = "facebook/encodec_24khz", 8

    def __init__(self, name: str) -> None:
        model = EncodecModel.from_pretrained(self.source)
        config = model.config
        sizes = config.hop_length, self.levels, config.codebook_size, config.hidden_size
        spec = TokenizerSpec(config.sampling_rate, *sizes, streams=False)
        super().__init__(name, spec, fingerprint({"levels": self.levels}, model.state_dict()))
        self.encoder, self.decoder, self.quantizers = model.encoder, model.decoder, model.quantizer.layers

    def quantize(self, latents: Tensor) -> Tensor:
        rest, codes = latents.detach().to(self.device), []
        with torch.autocast(self.device.type, enabled=False):
            for quantizer in self.quantizers[: self.levels]:
                entries = quantizer.codebook.embed
                codes.append((rest @ entries.T - entries.square().sum(1) / 2).argmax(-1))
                rest = rest - entries[codes[-1]]
        return torch.stack(codes, -1).to(latents.device)

    def dequantize(self, codes: Tensor) -> Tensor:
        levels = zip(self.quantizers, codes.to(self.device).unbind(-1), strict=False)
        return torch.stack([quantizer.codebook.embed[own] for quantizer, own in levels]).sum(0).to(codes.device)

    def _encode_rows(self, wave: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        wave = F.pad(wave, (0, -wave.shape[1] % self.hop))[:, None]
        features = _row_by_row(self.encoder, wave, self.steps_of(lengths) * self.hop, self.spec.width)
        codes = self.quantize(features)
        return codes, self.dequantize(codes) + (features - features.detach())

    def _decode_rows(self, latents: Tensor, lengths: Tensor) -> Tensor:
        return _row_by_row(self.decoder, latents.mT, lengths, 1)[:, :, 0]


def _row_by_row(network: torch.nn.Module, x: Tensor, lengths: Tensor, width: int) -> Tensor:
    """[batch, channels, time] to [batch, time, width]. EnCodec mirrors a clip's edges, so it must not see padding."""
    x, rows = x.to(next(network.parameters()).dtype), enumerate(lengths.tolist())
    outputs = [network(x[row, None, :, :length])[0].T if length else x.new_zeros(0, width) for row, length in rows]
    return pad_sequence(outputs, batch_first=True).float()
