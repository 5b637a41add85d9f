"""The heads that make the first codebook phonetic. They serve only training."""

import jiwer
import torch
import torch.nn.functional as F
from torch import Tensor, nn

BLANK = 0


class PhoneHead(nn.Linear):
    """Its `shares` [batch, frames, phones] are each phone's part of a frame, and are all zero without labels."""

    def loss(self, first: Tensor, shares: Tensor) -> Tensor:
        return -(self(first).float().log_softmax(2) * shares).sum()

    def mistakes(self, first: Tensor, shares: Tensor) -> Tensor:
        return ((self(first).argmax(2) != shares.argmax(2)) & shares.any(2)).sum()


class CharacterHead(nn.Module):
    """CTC over `alphabet`, whose first character has the id 1. Rows with no frames to read are not scored."""

    def __init__(self, inputs: int, width: int, alphabet: list[str]) -> None:
        super().__init__()
        self.alphabet = alphabet
        self.input, self.output = nn.Linear(inputs, width), nn.Linear(2 * width, 1 + len(alphabet))
        self.lstm = nn.LSTM(width, width, batch_first=True, bidirectional=True)
        for name, weight in self.lstm.named_parameters():
            if name.startswith("weight_hh"):
                nn.init.orthogonal_(weight)

    def forward(self, first: Tensor) -> Tensor:
        return self.output(self.lstm(self.input(first))[0]).float().log_softmax(2)

    def loss(self, first: Tensor, frames: list[int], texts: list[list[int]]) -> Tensor:
        """The sum over rows of the loss per character."""
        ids = torch.tensor([each for text in texts for each in text], dtype=torch.long, device=first.device)
        steps, lengths = torch.tensor(frames), torch.tensor([len(text) for text in texts])
        losses = F.ctc_loss(self(first).transpose(0, 1), ids, steps.clamp(min=1), lengths, BLANK, "none", True)
        return (losses * ((steps > 0) / lengths.clamp(min=1)).to(losses)).sum()

    def mistakes(self, first: Tensor, frames: list[int], texts: list[list[int]]) -> Tensor:
        """Words wrong along the likeliest path."""
        paths = [path[:count].unique_consecutive() for path, count in zip(self(first).argmax(2), frames, strict=True)]
        heard = [spell(path[path != BLANK].tolist(), self.alphabet) for path in paths]
        found = jiwer.process_words([spell(text, self.alphabet) for text in texts], heard)
        return first.new_tensor(found.substitutions + found.deletions + found.insertions)


def spell(ids: list[int], alphabet: list[str]) -> str:
    """The text, in which each character is a word if the alphabet has no space."""
    return ("" if " " in alphabet else " ").join(alphabet[each - 1] for each in ids)
