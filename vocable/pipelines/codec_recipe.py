"""The recipe that trains PAST on crops of a store of samples: the critics' update, then the codec's."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vocable.audio import Audio
from vocable.data.crops import characters_within, label_shares, read_crop
from vocable.data.sampling import Pick, Sampler, Subset, one_pass
from vocable.errors import VocableError
from vocable.noise import keyed, seeded
from vocable.pipelines.config import CodecRunConfig
from vocable.pipelines.run_data import RunData
from vocable.progress import log
from vocable.ranks import Ranks
from vocable.settings import flatten
from vocable.tokenizers import WAVEFORM, Tokenizer, load_tokenizer
from vocable.tokenizers.checkpoints import save_trained
from vocable.tokenizers.past.heads import spell
from vocable.tokenizers.past.learning import Crops, PastLearning, start_afresh
from vocable.tokenizers.past.model import Past
from vocable.tokenizers.past.saved import build_past
from vocable.training.recipe import Stage, Update
from vocable.training.run_folder import RunFolder


@dataclass(frozen=True)
class CodecStart:
    config: CodecRunConfig

    def tokenizer(self, folder: RunFolder, device: torch.device) -> Tokenizer:
        """The one whose stores are trained on."""
        return load_tokenizer(WAVEFORM, device)

    def check(self, corpora: Sequence[Path]) -> None:
        _parent(self.config)

    def recipe(
        self, tokenizer: Tokenizer, data: RunData, folder: RunFolder, resumed: bool, ranks: Ranks
    ) -> "CodecRecipe":
        return ranks.each(lambda: CodecRecipe(self.config, data, None if resumed else _parent(self.config)))


class CodecRecipe:
    def __init__(self, config: CodecRunConfig, data: RunData, parent: Past | None) -> None:
        """It writes nothing, and gives the same on every rank."""
        self.data, self._config, train = data, config, config.train
        self._characters, self._phones = (self._alphabet(kind) for kind in ("characters", "phones"))
        with seeded(torch.device("cpu"), train.seed):
            past = build_past(config.codec)
            if parent:
                past.load_state_dict(parent.state_dict())
            else:
                start_afresh(past)
            past.encoder.transformer.dropout = config.dropout
            self.module = PastLearning(past, config.losses, list(self._characters), list(self._phones))
        # A crop is as long as the transformer's window, whose every position must be learnt.
        self._rate, self._hop, self._frames = past.spec.sample_rate, past.hop, config.codec.transformer.window
        self._seconds = self._frames * self._hop / self._rate
        critics = [Update(PastLearning.critic_losses, "critics", scheduled=False)] if self.module.critics else []
        self.stages = [Stage(train.steps, [*critics, Update(PastLearning.codec_losses, "codec", PastLearning.settle)])]
        self.sampler = Sampler(data.training, config.data.weights, train.batch_seconds, train.seed, self._seconds)
        self.validation = one_pass(data.validation, train.batch_seconds, self._seconds)
        log.info(
            "Training %.1fM parameters on %.2f hours, with %d characters and %d phones.",
            sum(parameter.numel() for parameter in self.module.codec.parameters()) / 1e6,
            sum(subset.originals.seconds for subset in data.training) / 3600,
            len(self._characters),
            len(self._phones),
        )

    def batch(self, picks: Sequence[Pick], step: int | None, stage: int) -> Crops:
        """Validation has the same crops every time. A rank without any still runs the model, on a row of nothing."""
        rows, samples, skip = max(1, len(picks)), self._frames * self._hop, self._config.skip
        wave, lengths, mix = torch.zeros(rows, samples), torch.zeros(rows, dtype=torch.long), torch.full((rows,), 0.5)
        tickets, phones = np.zeros((rows, self._frames)), np.zeros((rows, self._frames, len(self._phones)), np.float32)
        texts: list[list[int]] = [[] for _ in range(rows)]
        frames, text_frames = [0] * rows, [0] * rows
        for row, pick in enumerate(picks):
            store = self.data.store_of(pick, step)
            rng = keyed(self._config.train.seed, step, store.keys[pick.row], pick.source, pick.draw)
            first = int(rng.integers(max(1, int(store.seconds[pick.row] * self._rate) - samples // 2)))
            (example, piece), start = read_crop(store, pick.row, first, samples), first / self._rate
            wave[row, : len(piece)], lengths[row] = piece * float(rng.choice([-1, 1])), len(piece)
            frames[row], tickets[row] = -(-len(piece) // self._hop), rng.random(self._frames)
            if step:
                chance = rng.random()
                mix[row] = 1 if chance < skip.drop else 0 if chance < skip.drop + skip.alone else 0.5
            edges = start + np.minimum(np.arange(frames[row] + 1) * self._hop, len(piece)) / self._rate
            phones[row, : frames[row]] = label_shares(example.phones, self._phones, edges)
            if example.characters and self._characters:
                text = characters_within(example.characters, start, start + self._seconds)
                texts[row] = [1 + self._characters[each] for each in text if each in self._characters]
                text_frames[row] = frames[row]
        counts: dict[str, float] = {"crops": len(picks), "frames": sum(frames), "phones": int(phones.any(2).sum())}
        counts["texts"] = sum(map(bool, text_frames))
        counts["words"] = sum(len(spell(text, list(self._characters)).split()) for text in texts)
        return Crops(wave, lengths, mix, torch.tensor(tickets), torch.tensor(phones), texts, text_frames, counts)

    def measure(self, module: PastLearning, batch: Crops, totals: Mapping[str, float]) -> dict[str, Tensor]:
        return module.measure(batch, totals)

    def export(self, folder: Path, stage: int) -> None:
        save_trained(folder, "past", self._config.codec, self.module.codec.weights())

    def samples(self, folder: Path, count: int) -> list[Audio]:
        return rebuilt_openings(self.data, folder, count)

    def _alphabet(self, kind: str) -> dict[str, int]:
        """The labels of the corpora, numbered. There are none if their loss has no weight."""
        if not getattr(self._config.losses, kind):
            return {}
        witnesses = (each for subset in self.data.training for each in Subset.whole(subset.store).witnesses)
        labels = sorted({label for example in witnesses for _, _, label in getattr(example, kind)})
        if not labels:
            log.warning("The data has no times of %s, so that loss is left out.", kind)
        return {label: number for number, label in enumerate(labels)}


def _parent(config: CodecRunConfig) -> Past | None:
    """The tokenizer that `init` names, which must have the sizes that the run's settings give."""
    if not config.init:
        return None
    parent = load_tokenizer(config.init, "cpu")
    if not isinstance(parent, Past):
        raise VocableError(f"{config.init} is not a PAST. Set init to 'past' or to a tokenizer's run.")
    ours = flatten(asdict(config.codec.config) | {"streams": config.codec.streams})
    for key, value in flatten(asdict(parent.config) | {"streams": parent.spec.streams}).items():
        if ours[key] != value:
            raise VocableError(f"{config.init} has {key}={value}, not {ours[key]}. Use the codec settings that it has.")
    return parent


def rebuilt_openings(data: RunData, folder: Path, count: int) -> list[Audio]:
    """The openings of held-out recordings, as far as there are any, through the codec in `folder`."""
    tokenizer = load_tokenizer(folder, "cpu")
    rate, subsets = tokenizer.spec.sample_rate, chain(data.validation, data.training)
    rows = islice(((subset.store, row) for subset in subsets for row in subset.indices), count)
    return tokenizer.decode(tokenizer.encode([Audio(read_crop(*each, 0, 5 * rate)[1], rate) for each in rows]))
