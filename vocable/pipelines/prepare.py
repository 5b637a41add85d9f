"""`prepare`: tokenize a manifest into a store, and time its words or characters."""

import hashlib
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from vocable.audio import Audio
from vocable.data.augment import AugmentConfig, perturb
from vocable.data.manifest import Utterance, blame, read_manifest
from vocable.data.store import INDEX, Example, Index, Reply, Store, finish_store, is_store, shard_path, write_shard
from vocable.errors import VocableError
from vocable.files import PathLike, check_output_folder
from vocable.noise import keyed, stable_hash
from vocable.pipelines.marks import Marks, find_marks, needs_aligner
from vocable.pretrained.aligner import Aligner, load_aligner
from vocable.progress import progress_bar
from vocable.ranks import Ranks, join_ranks
from vocable.settings import parse
from vocable.tokenizers import Tokenizer, load_tokenizer

_SHARD_ROWS = 512
_LATENT_SHARD_ROWS = 32  # A shard is made in memory, and latents or samples take far more of it than codes.
_OPTIONAL = ("tempo", "semitones")  # At 0, these are no part of a shard's name.
_POOL_SECONDS = 240  # of audio held at once, to be batched by length


@dataclass(frozen=True)
class Preparation:
    """How recordings become examples. `align` asks for times where the manifest has none."""

    tokenizer: Tokenizer
    language: str | None = None
    align: bool = True
    aligner: str | None = None
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    realign: bool = False  # whether to ignore the manifest's word times
    answers: bool = True  # whether to keep the manifest's answers

    @property
    def by_word(self) -> bool:
        """Whether the tokenizer times its own words."""
        return self.tokenizer.spec.alignment == "word"

    def spoken_answer(self, utterance: Utterance) -> Utterance | None:
        """A store of samples trains a tokenizer, which has no use for answers."""
        return None if self.tokenizer.spec.raw else utterance.spoken_answer

    @property
    def shard_rows(self) -> int:
        return _SHARD_ROWS if self.tokenizer.spec.levels else _LATENT_SHARD_ROWS

    @property
    def options(self) -> dict[str, Any]:
        augment = {key: value for key, value in asdict(self.augment).items() if value or key not in _OPTIONAL}
        return {"align": self.align, "aligner": self.aligner} | (augment if self.augment.copies else {})


def prepare(
    data: PathLike,
    tokenizer: PathLike | Tokenizer,
    out: PathLike,
    *,
    language: str | None = None,
    align: bool = True,
    aligner: str | None = None,
    copies: int = 0,
    device: str | None = None,
) -> Store:
    """Tokenize the manifest `data` into the store `out`, with `copies` augmented copies of each recording.

    Run again, it keeps every shard whose rows and audio are unchanged. Under a launcher, the ranks share the work.
    """
    augment = parse(AugmentConfig, {"copies": copies})
    ranks = join_ranks(tokenizer.device.type if isinstance(tokenizer, Tokenizer) else device)
    if not isinstance(tokenizer, Tokenizer):
        tokenizer = load_tokenizer(tokenizer, ranks.device)

    def check_same_job(new: Index) -> None:
        old = Index.read(Path(out)) if is_store(Path(out)) else new
        other_job = (old.source, old.fingerprint, old.options) != (new.source, new.fingerprint, new.options)
        if old.complete and old.shards != new.shards and other_job:
            raise VocableError(
                f"{out} holds {old.source}, prepared with '{old.tokenizer}' and {old.options}. Choose another --out."
            )

    how = Preparation(tokenizer, language, align, aligner, augment)
    return build_store(Path(data), Path(out), how, check_same_job, ranks)


def build_store(manifest: Path, out: Path, how: Preparation, check: Callable[[Index], None], ranks: Ranks) -> Store:
    """Make, finish or update a store. Before any work, `check` sees the index that it will have, and may refuse."""
    aligners = cache(lambda language: load_aligner(language, how.aligner, how.tokenizer.device))
    languages: Counter[str] = Counter()

    def name_shards() -> dict[int, str]:
        """Name this rank's share, and meet every refusal that needs no listening before the long work."""
        names = {}
        for number, group in enumerate(_groups(manifest, how)):
            languages.update(utterance.language for utterance in group)
            if number % ranks.size == ranks.number:
                names[number] = _shard_name(group, how)
                for utterance in [] if shard_path(out, names[number]).exists() else group:
                    with blame(utterance.where):
                        spoken = filter(None, (utterance, how.spoken_answer(utterance)))
                        untimed = [needs_aligner(each, how.tokenizer.spec.raw) for each in spoken]
                        if any(untimed) and how.align and not how.by_word:
                            aligners(utterance.language)
        return names

    ranks.first(lambda: check_output_folder(out, INDEX))
    named = ChainMap(*ranks.gather(ranks.each(name_shards)))
    names, tokenizer = [named[number] for number in range(len(named))], how.tokenizer
    source = str(manifest.resolve())
    index = Index(tokenizer.name, tokenizer.fingerprint, source, dict(languages.most_common()), names, how.options)

    def begin() -> list[int]:
        check(index)
        if not is_store(out):  # A finished store stays usable until its update is whole.
            index.write(out)
        return [number for number, name in enumerate(names) if not shard_path(out, name).exists()]

    def tokenize(numbers: set[int]) -> None:
        if not is_store(out):
            raise VocableError(f"Rank {ranks.number} cannot see {out}. Choose a folder that all nodes share.")
        if numbers:
            clips = sum(min(how.shard_rows, languages.total() - number * how.shard_rows) for number in numbers)
            with progress_bar("Tokenizing", clips, "clip", shown=ranks.is_first) as bar:
                for number, group in enumerate(_groups(manifest, how)):
                    if number in numbers:
                        write_shard(shard_path(out, names[number]), _tokenize(group, how, aligners, bar.update))

    todo = ranks.first(begin)
    ranks.each(lambda: tokenize(set(todo[ranks.number :: ranks.size])))
    ranks.first(lambda: finish_store(out, index))
    return Store(out)


def _groups(manifest: Path, how: Preparation) -> Iterator[list[Utterance]]:
    rows = (replace(row, words=None) if how.realign else row for row in read_manifest(manifest, how.language))
    rows = (row if how.answers else replace(row, answers=(), answer_audio=None) for row in rows)
    return iter(lambda: list(islice(rows, how.shard_rows)), [])


def _shard_name(group: list[Utterance], how: Preparation) -> str:
    """A hash of all that a shard's contents depend on, and not of where the files lie."""
    rows: list[object] = [(row.id, row.text, row.speaker, row.language, row.words, _audio_hash(row)) for row in group]
    if how.tokenizer.spec.raw:
        rows += [(row.characters, row.phones) for row in group]
    rows += [(row.id, row.labels) for row in group if row.labels]
    rows += [] if how.tokenizer.keep_tail else ["without the tail"]
    for row in filter(lambda row: row.answers, group):
        spoken = how.spoken_answer(row)
        rows.append((row.id, row.answers, spoken and (spoken.words, _audio_hash(spoken))))
    return f"{stable_hash(how.tokenizer.fingerprint, how.options, rows):016x}"


def _audio_hash(utterance: Utterance) -> str:
    try:
        with utterance.audio.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise VocableError(
            f"{utterance.where}: Cannot read {utterance.audio}: {error.strerror}. Paths are relative to the manifest."
        ) from error


def _tokenize(
    group: list[Utterance], how: Preparation, aligners: Callable[[str], Aligner], advance: Callable[[int], object]
) -> list[Example]:
    examples = _examples(group, how, aligners, advance)
    spoken = [answer for row in group if (answer := how.spoken_answer(row))]
    recorded = {each.id: each for each in _examples(spoken, replace(how, augment=AugmentConfig()), aligners, int)}
    replies = {
        row.id: Reply(row.answers, heard.tokens, heard.seconds)
        if (heard := recorded.get(row.id))
        else Reply(row.answers)
        for row in group
        if row.answers
    }
    return [replace(example, answer=replies.get(example.id)) for example in examples]


def _examples(
    group: list[Utterance], how: Preparation, aligners: Callable[[str], Aligner], advance: Callable[[int], object]
) -> list[Example]:
    examples: list[Example] = []
    pool: list[tuple[Utterance, int, Audio, Marks]] = []
    for utterance in group:
        with blame(utterance.where):
            audio = Audio.load(utterance.audio)
            marks = find_marks(
                utterance, audio, aligners if how.align and not how.by_word else None, how.tokenizer.spec.raw
            )
        pool.append((utterance, 0, audio, marks))
        for copy in range(1, how.augment.copies + 1):
            changed, move = perturb(audio, how.augment, keyed(utterance.id, copy))
            pool.append((utterance, copy, changed, marks.moved(move)))
        # A tokenizer that reads the text may refuse it, and then the row must be known.
        if how.by_word or utterance is group[-1] or sum(clip.seconds for _, _, clip, _ in pool) >= _POOL_SECONDS:
            with blame(utterance.where) if how.by_word else nullcontext():
                encoded = how.tokenizer.encode([clip for _, _, clip, _ in pool], [row.text for row, *_ in pool])
            for (row, copy, clip, marks), tokens in zip(pool, encoded, strict=True):
                if marks.words and not tokens.words:
                    tokens = replace(tokens, words=marks.words, word_times=marks.word_times)
                about = row.id, row.text, row.speaker, row.language
                fine = marks.characters, marks.phones
                examples.append(Example(*about, tokens, clip.seconds, copy, *fine, labels=row.labels))
            advance(len(pool) // (how.augment.copies + 1))
            pool.clear()
    return examples
