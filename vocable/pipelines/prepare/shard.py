"""A group of rows on its way into a shard: read, curated, timed, augmented and tokenized."""

import hashlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

from vocable.audio import Audio
from vocable.data.augment import AugmentConfig, perturb
from vocable.data.example import Example, Reply
from vocable.data.left_out import BAD, MISALIGNED, NO_SPEECH, LeftOut
from vocable.data.manifest import BadRow, Utterance, blame
from vocable.data.shards import write_shard
from vocable.errors import Unavailable, VocableError
from vocable.noise import keyed
from vocable.pipelines.prepare.groups import SKIPPING, Group
from vocable.pipelines.prepare.marks import Marks, find_marks
from vocable.pipelines.prepare.settings import Curation, Preparation
from vocable.pipelines.prepare.splitting import split_recording
from vocable.pretrained.listening import MOST_WINDOWS
from vocable.text.matching import Match

if TYPE_CHECKING:
    from vocable.pretrained.aligner import Aligner
    from vocable.pretrained.recogniser import Recogniser

_POOL_SECONDS = 240  # of audio held at once, to be batched by length
_READERS = 4  # threads that decode and resample ahead, or a GPU would wait for them


class Listeners:
    """The models that listen to a corpus, each imported and loaded when it is first needed, which takes seconds."""

    def __init__(self, how: Preparation) -> None:
        self._how = how
        self.aligner = cache(self._aligner)

    def _aligner(self, language: str) -> "Aligner":
        from vocable.pretrained.aligner import load_aligner

        return load_aligner(language, self._how.aligner, self._how.tokenizer.device)

    @cached_property
    def recogniser(self) -> "Recogniser":
        from vocable.pretrained.recogniser import Recogniser

        return Recogniser(self._how.curation.recogniser or "", self._how.tokenizer.device, "recogniser")


@dataclass(frozen=True, eq=False)
class _Clip:
    row: Utterance
    audio: Audio
    resampled: Audio | None = None  # for the tokenizer
    marks: Marks = field(default_factory=Marks)
    copy: int = 0


def make_shard(
    path: Path, group: Group, how: Preparation, listeners: Listeners, advance: Callable[[int], object]
) -> None:
    rows = [row for row in group if isinstance(row, Utterance)]
    left_out = [LeftOut(row.where, None, BAD, row.reason) for row in group if isinstance(row, BadRow)]
    advance(len(left_out))
    examples = _Stages(how, listeners, left_out).run(rows, advance)
    kept, plain = {example.id for example in examples}, replace(how, augment=AugmentConfig(), curation=Curation())
    spoken = [answer for row in rows if row.id in kept and (answer := how.spoken_answer(row))]
    recorded = {each.id: each for each in _Stages(plain, listeners, left_out).run(spoken, int)}
    unheard = {answer.id for answer in spoken} - recorded.keys()
    replies = {
        row.id: Reply(row.answers, heard.tokens, heard.seconds)
        if (heard := recorded.get(row.id))
        else Reply(row.answers)
        for row in rows
        if row.answers
    }
    examples = [replace(example, answer=replies.get(example.id)) for example in examples if example.id not in unheard]
    gained = Counter(example.language for example in examples if not example.copy)
    gained.subtract(row.language for row in rows)
    places = {row.where: place for place, row in enumerate(group)}
    write_shard(path, examples, sorted(left_out, key=lambda each: places[each.where]), gained)


@dataclass(frozen=True)
class _Stages:
    how: Preparation
    listeners: Listeners
    left_out: list[LeftOut]

    def run(self, rows: list[Utterance], advance: Callable[[int], object]) -> list[Example]:
        return [*self._tokenized(self._timed(self._transcribed(self._split(self._read(rows, advance)))))]

    @contextmanager
    def _guard(self, row: Utterance, audio: Audio | None = None, cause: str = BAD) -> Iterator[None]:
        """If the block refuses the row, either stop, or note it and go on."""
        with blame(row.where):
            try:
                yield
            except VocableError as error:
                if isinstance(error, Unavailable):
                    raise
                if cause == BAD and not self.how.skip_bad:
                    raise VocableError(f"{error} {SKIPPING}") from error
                self._leave(row, audio, cause, str(error))

    def _leave(self, row: Utterance, audio: Audio | None, cause: str, reason: str) -> None:
        self.left_out.append(LeftOut(row.where, row.id, cause, reason, audio.seconds if audio else 0))

    def _read(self, rows: list[Utterance], advance: Callable[[int], object]) -> Iterator[_Clip]:
        rate, splits = self.how.tokenizer.listening_rate, self.how.curation.split

        def load(row: Utterance) -> _Clip:
            audio = Audio.load(row.audio)
            return _Clip(row, audio, None if splits else Audio(audio.mono(rate), rate))

        with ThreadPoolExecutor(_READERS) as pool:
            waiting, ahead = deque(rows), deque[Future[_Clip]]()
            for row in rows:
                while waiting and len(ahead) < (1 if splits else 2 * _READERS):  # Long ones come one at a time.
                    ahead.append(pool.submit(load, waiting.popleft()))
                with self._guard(row):
                    yield ahead.popleft().result()
                advance(1)

    def _split(self, clips: Iterable[_Clip]) -> Iterator[_Clip]:
        seconds = self.how.curation.split
        for clip in clips:
            if not seconds or clip.audio.seconds <= seconds or clip.row.answers:  # An answer needs its whole question.
                yield clip
                continue
            with self._guard(clip.row, clip.audio):
                clip.row.check_times(clip.audio.seconds, self.how.tokenizer.spec.raw)
                for row, audio in split_recording(clip.row, clip.audio, seconds, self.listeners.aligner):
                    if audio.silent or (clip.row.text and not row.text):
                        self._leave(row, audio, NO_SPEECH, "None of the recording's words are in this piece.")
                    else:
                        yield _Clip(row, audio)

    def _transcribed(self, clips: Iterable[_Clip]) -> Iterator[_Clip]:
        if not self.how.curation.recogniser:
            yield from clips
            return
        for batch in batched(clips, MOST_WINDOWS):
            texts: dict[_Clip, str] = {}
            # Whisper makes up words for silence.
            unwritten = [clip for clip in batch if not clip.row.text and not clip.audio.silent]
            for language in dict.fromkeys(clip.row.language for clip in unwritten):
                own = [clip for clip in unwritten if clip.row.language == language]
                texts |= zip(own, self.listeners.recogniser.transcribe([c.audio for c in own], language), strict=True)
            for clip in batch:
                row = clip.row if clip.row.text else replace(clip.row, text=texts.get(clip), words=None)
                if clip.row.text or row.text_words:
                    yield replace(clip, row=row)
                else:
                    self._leave(row, clip.audio, NO_SPEECH, "No words are heard.")

    def _timed(self, clips: Iterable[_Clip]) -> Iterator[_Clip]:
        how = self.how
        for clip in clips:
            row, audio = clip.row, clip.audio
            if how.curation.drop_misaligned and (words := row.text_words):
                before, heard = len(self.left_out), self.listeners.aligner(row.language).rough_text(audio)
                with self._guard(row, audio, MISALIGNED):
                    Match(words, heard, row.language).check()
                if len(self.left_out) > before:
                    continue
            with self._guard(row, audio):
                aligners = self.listeners.aligner if how.aligns else None
                yield replace(clip, marks=find_marks(row, audio, aligners, how.tokenizer.spec.raw))

    def _tokenized(self, clips: Iterable[_Clip]) -> Iterator[Example]:
        pool: list[_Clip] = []
        for clip in clips:
            pool.append(clip)
            for copy in range(1, self.how.augment.copies + 1):
                changed, move = perturb(clip.audio, self.how.augment, keyed(clip.row.id, copy))
                pool.append(_Clip(clip.row, changed, None, clip.marks.moved(move), copy))
            # A tokenizer that reads the text may refuse it, and then the row must be known.
            if self.how.by_word or sum(each.audio.seconds for each in pool) >= _POOL_SECONDS:
                with self._guard(clip.row, clip.audio) if self.how.by_word else nullcontext():
                    yield from self._examples(pool)
                pool = []
        yield from self._examples(pool)

    def _examples(self, pool: list[_Clip]) -> Iterator[Example]:
        encoded = self.how.tokenizer.encode([c.resampled or c.audio for c in pool], [c.row.text for c in pool])
        for clip, tokens in zip(pool, encoded, strict=True):
            row, marks = clip.row, clip.marks
            if marks.words and not tokens.words:
                tokens = replace(tokens, words=marks.words, word_times=marks.word_times)
            if tokens.codes is not None:  # A store keeps only those, and a shard's latents would fill the memory.
                tokens = replace(tokens, latents=None)
            sound = int.from_bytes(hashlib.sha256(clip.audio.samples.contiguous().numpy().data).digest()[:8]) >> 1
            about, fine = (row.id, row.text, row.speaker, row.language), (marks.characters, marks.phones)
            yield Example(*about, tokens, clip.audio.seconds, clip.copy, *fine, labels=row.labels, sound=sound)
