"""Generation: a running batch of programs, each pass of which answers one ask of every row."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from vocable.decoding.engine import Engine
from vocable.decoding.samplers import sample_classes
from vocable.devices import autocast, moved
from vocable.layers.packing import Packing
from vocable.lm.ctc import Prefix
from vocable.lm.model import SpeechLM
from vocable.lm.parts import Part
from vocable.lm.programs import Ask, Output, Pace, Program, Reply
from vocable.lm.sequence import pack
from vocable.noise import Noise, keyed

_TEXT_TOP_K = 20


class Generation:
    """`add` requests, then `advance` the engine while it is `busy`; each `Output` grows as it goes."""

    def __init__(
        self, model: SpeechLM, pace: Pace | None, bans: Tensor, rows: int, temperature: float, precision: str = "fp32"
    ) -> None:
        """`bans` is [2, text ids]: minus infinity at the ids that a text may not hold before it may end, and after."""
        self._model, self._pace, self._bans = model, pace, bans
        self._temperature, self._precision = temperature, precision
        self.engine = Engine(self._step, rows, model.device)

    def add(self, parts: Iterable[Part], seed: int) -> Output:
        program = Program(self._pace, keyed(seed))
        self.engine.add(program.follow(parts))
        return program.output

    def _step(self, asks: Sequence[Ask], packing: Packing) -> list[Reply]:
        """Each head runs only for the rows that need it, at their last position."""
        model = self._model
        with autocast(model.device, self._precision):
            packed = moved(pack([ask.inputs for ask in asks]), model.device)
            ends = list(accumulate(map(len, asks)))
            lasts = torch.tensor(ends, device=model.device) - 1
            every = model.hidden(packed, packing)
            hidden = every[lasts]
            for ask, end in zip(asks, ends, strict=True):
                if model.ctc and ask.listening and not ask.listening.prefix:
                    ask.listening.prefix = Prefix(model.ctc(every[end - ask.listening.positions : end]))
            stops = [0.0] * len(asks) if model.fusion else model.stop_logits(hidden).sigmoid().tolist()
            replies = [Reply(stop) for stop in stops]
            if rows := [row for row, ask in enumerate(asks) if ask.writes]:
                for row, chosen in zip(rows, self._write(hidden[rows], [asks[row] for row in rows]), strict=True):
                    replies[row].id = chosen
            if rows := [row for row, ask in enumerate(asks) if ask.speaks(replies[row])]:
                heard = model.for_head(every, packed, lasts[rows])
                self._speak(heard, [asks[row] for row in rows], [replies[row] for row in rows])
        return replies

    def _write(self, hidden: Tensor, asks: Sequence[Ask]) -> list[int]:
        logits = self._model.backbone.logits(hidden) + self._bans[[int(ask.may_end) for ask in asks]]
        prefixes = {row: ask.listening.prefix for row, ask in enumerate(asks) if ask.listening and ask.listening.prefix}
        if prefixes and (share := self._model.config.ctc.share):
            heard = torch.stack([prefix.scores() for prefix in prefixes.values()]).to(logits.device)
            logits[list(prefixes)] += share / max(1 - share, 1e-6) * (heard - heard.amax(1, keepdim=True))
        chosen = logits.argmax(-1)
        for row, ask in enumerate(asks):
            if ask.temperature:
                noise = Noise([ask.rng], [1], hidden.device)
                chosen[row] = sample_classes(logits[row, None], noise, ask.temperature, _TEXT_TOP_K)[0]
        ids = chosen.tolist()
        for row, prefix in prefixes.items():
            prefix.add(ids[row])
        return ids

    def _speak(self, hidden: Tensor, asks: Sequence[Ask], replies: Sequence[Reply]) -> None:
        model, noise = self._model, Noise([ask.rng for ask in asks], [1] * len(asks), hidden.device)
        steps = model.head.sample(hidden, noise, self._temperature, [ask.past for ask in asks])
        if model.fusion:  # The model has only ever heard what codes can say, so a latent is quantised again.
            codes = model.space.codes(steps)
            steps = model.space.convert(codes)
            for reply, own in zip(replies, codes, strict=True):
                reply.codes = own
        for reply, step in zip(replies, steps, strict=True):
            reply.step = step


def text_bans(size: int, writable: Sequence[int], ends: Sequence[int]) -> Tensor:
    """The `bans` of a head with `size` ids, for texts of `writable` ids that one of `ends` closes."""
    bans = torch.full((2, size), -torch.inf)
    bans[:, writable] = 0
    bans[0, ends], bans[1, ends] = -torch.inf, 0
    return bans
