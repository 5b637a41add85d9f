"""Generation: a running batch of programs, each pass of which answers one ask of every row."""

from collections.abc import Generator, Hashable, Iterable, Sequence
from itertools import accumulate, chain, islice

import torch
from torch import Tensor

from vocable.decoding.engine import Engine, Job
from vocable.decoding.samplers import sample_classes
from vocable.devices import autocast, moved
from vocable.layers.packing import Packing
from vocable.lm.ctc import Prefix
from vocable.lm.model import SpeechLM
from vocable.lm.parts import Given, Part
from vocable.lm.programs import Ask, Output, Pace, Program, Reply
from vocable.lm.sequence import Marker, pack
from vocable.noise import Noise, keyed

_TEXT_TOP_K = 20


class Generation:
    """Requests share one running batch. Each `Output` grows while any job is advanced in the `engine`."""

    def __init__(self, model: SpeechLM, pace: Pace | None, bans: Tensor, rows: int, precision: str = "fp32") -> None:
        """`bans` is [2, text ids]: minus infinity at the ids that a text may not hold before it may end, and after."""
        self._pace, self.engine = pace, Engine(_Passes(model, bans, precision), rows, model.device)
        self._positions = model.backbone.max_positions

    def add(self, parts: Iterable[Part], seed: int, temperature: float) -> tuple[Output, Job]:
        program, parts = Program(self._pace, self._positions, keyed(seed), temperature), iter(parts)
        first = list(islice(parts, 2))
        return program.output, self.engine.add(program.follow(chain(first, parts)), _voiced(*first))

    def watch(self, parts: Iterable[Part], seed: int, temperature: float) -> Generator[tuple[Output, bool], None, None]:
        """The output after each step, and whether it goes on. Closing this frees its row."""
        output, job = self.add(parts, seed, temperature)
        try:
            while self.engine.advance(job):
                yield output, True
            yield output, False
        finally:
            job.dropped = True


def _voiced(cue: Part, voice: Part | None = None) -> Hashable:
    """What tells an opening with a voice prompt from every other."""
    if isinstance(cue, Given) and isinstance(voice, Given) and voice.marker == Marker.VOICE:
        return cue.marker, torch.as_tensor(voice.content).cpu().numpy().tobytes()
    return None


class _Passes:
    """Apart from `Generation`, so that no cycle keeps a model in memory after its last use."""

    def __init__(self, model: SpeechLM, bans: Tensor, precision: str) -> None:
        self._model, self._bans, self._precision = model, bans, precision

    def __call__(self, asks: Sequence[Ask], packing: Packing) -> list[Reply]:
        """Each head runs only for the rows that need it, at their last position."""
        model, ends = self._model, list(accumulate(map(len, asks)))

        def lasts(rows: Iterable[int]) -> Tensor:  # A GPU goes on with the last step's head while these are sent.
            return moved(torch.tensor([ends[row] - 1 for row in rows]), model.device)

        with autocast(model.device, self._precision), torch.cuda.device_of(self._bans):
            packed = moved(pack([ask.inputs for ask in asks]), model.device)
            every = model.hidden(packed, packing)
            hidden = every if len(every) == len(asks) else every[lasts(range(len(asks)))]
            for ask, end in zip(asks, ends, strict=True):
                if model.ctc and ask.listening and not ask.listening.prefix:
                    ask.listening.prefix = Prefix(model.ctc(every[end - ask.listening.positions : end]))
            stops = [0.0] * len(asks) if model.fusion else model.stop_logits(hidden).sigmoid().tolist()
            replies = [Reply(stop) for stop in stops]
            if rows := [row for row, ask in enumerate(asks) if ask.writes]:
                for row, chosen in zip(rows, self._write(every[lasts(rows)], [asks[row] for row in rows]), strict=True):
                    replies[row].id = chosen
            speaking = [row for row, ask in enumerate(asks) if ask.speaks(replies[row])]
            for temperature in {asks[row].temperature for row in speaking}:
                rows = [row for row in speaking if asks[row].temperature == temperature]
                heard = model.for_head(every, packed, lasts(rows))
                self._speak(heard, [asks[row] for row in rows], [replies[row] for row in rows])
        return replies

    def _write(self, hidden: Tensor, asks: Sequence[Ask]) -> list[int]:
        logits = self._model.backbone.logits(hidden) + self._bans[[int(ask.may_end) for ask in asks]]
        prefixes = {row: ask.listening.prefix for row, ask in enumerate(asks) if ask.listening and ask.listening.prefix}
        if prefixes and (share := self._model.config.ctc.share):
            heard = torch.stack([prefix.scores() for prefix in prefixes.values()]).to(logits.device)
            logits[list(prefixes)] += share / max(1 - share, 1e-6) * (heard - heard.amax(1, keepdim=True))
        chosen = logits.max(-1).indices  # On a CPU, `argmax` takes several times as long.
        for row, ask in enumerate(asks):
            if ask.text_temperature:
                noise = Noise([ask.rng], [1], hidden.device)
                chosen[row] = sample_classes(logits[row, None], noise, ask.text_temperature, _TEXT_TOP_K)[0]
        ids = chosen.tolist()
        for row, prefix in prefixes.items():
            prefix.add(ids[row])
        return ids

    def _speak(self, hidden: Tensor, asks: Sequence[Ask], replies: Sequence[Reply]) -> None:
        model, noise = self._model, Noise([ask.rng for ask in asks], [1] * len(asks), hidden.device)
        steps = model.head.sample(hidden, noise, asks[0].temperature, [ask.past for ask in asks])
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
