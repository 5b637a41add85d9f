"""`prepare`: tokenize a corpus into a store, and time its words or characters."""

import math
from collections import ChainMap, Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from vocable.data.augment import AugmentConfig
from vocable.data.left_out import BAD, LEFT_OUT, write_left_out
from vocable.data.manifest import Utterance, blame
from vocable.data.shards import finish_store, read_changes
from vocable.data.store import INDEX, Index, Store, is_store, shard_path
from vocable.errors import VocableError
from vocable.files import PathLike, check_output_folder
from vocable.pipelines.prepare.groups import Namer, read_groups
from vocable.pipelines.prepare.marks import needs_aligner
from vocable.pipelines.prepare.settings import Curation, Preparation
from vocable.pipelines.prepare.shard import Listeners, make_shard
from vocable.progress import log, progress_bar
from vocable.ranks import Ranks, join_ranks
from vocable.settings import parse
from vocable.tokenizers import Tokenizer, load_tokenizer

__all__ = ["Curation", "Preparation", "build_store", "prepare"]

RECOGNISER = "openai/whisper-small"
_SHORTEST_SPLIT = 4  # seconds
_LISTED_ROWS = 20


def prepare(
    data: PathLike,
    tokenizer: PathLike | Tokenizer,
    out: PathLike,
    *,
    language: str | None = None,
    align: bool = True,
    aligner: str | None = None,
    copies: int = 0,
    split: float | None = None,
    transcribe: bool = False,
    recogniser: str | None = None,
    drop_misaligned: bool = False,
    skip_bad: bool = False,
    device: str | None = None,
) -> Store:
    """Tokenize the corpus `data` into the store `out`, with `copies` augmented copies of each recording.

    Recordings are cut at pauses into pieces of at most `split` seconds. With `transcribe`, the Whisper `recogniser`
    writes the text of those that have none. The store's `left_out` lists what was dropped or skipped.
    Run again, it keeps every shard whose rows and audio are unchanged. Under a launcher, the ranks share the work.
    """
    augment, transcribe = parse(AugmentConfig, {"copies": copies}), transcribe or bool(recogniser)
    if split is not None and not _SHORTEST_SPLIT <= split < math.inf:
        raise VocableError(f"--split is {split:g}. Give the seconds that a piece may last, at least {_SHORTEST_SPLIT}.")
    if transcribe and not language:
        raise VocableError("Transcribing needs the language of the rows that name none. Give --language, such as en.")
    curation = Curation(split and float(split), recogniser or RECOGNISER if transcribe else None, drop_misaligned)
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

    how = Preparation(tokenizer, language, align, aligner, augment, curation=curation, skip_bad=skip_bad)
    return build_store(Path(data), Path(out), how, check_same_job, ranks)


def build_store(data: Path, out: Path, how: Preparation, check: Callable[[Index], None], ranks: Ranks) -> Store:
    """Make, finish or update a store. Before any work, `check` sees the index that it will have, and may refuse."""
    listeners, languages, sizes = Listeners(how), Counter[str](), list[int]()

    def name_shards() -> dict[int, str]:
        """Name this rank's share, and meet every refusal that needs no listening before the long work."""
        names, namer = {}, Namer(how)
        for number, group in enumerate(read_groups(data, how)):
            rows = [row for row in group if isinstance(row, Utterance)]
            languages.update(row.language for row in rows)
            sizes.append(len(group))
            if number % ranks.size == ranks.number:
                names[number] = namer.name(group)
                for row in [] if shard_path(out, names[number]).exists() else rows:
                    with blame(row.where):
                        _load_listeners(row, how, listeners)
        return names

    ranks.first(lambda: check_output_folder(out, INDEX))
    named = ChainMap(*ranks.gather(ranks.each(name_shards)))
    names, tokenizer = [named[number] for number in range(len(named))], how.tokenizer
    source, paths = str(data.resolve()), [shard_path(out, name) for name in names]
    index = Index(tokenizer.name, tokenizer.fingerprint, source, dict(languages.most_common()), names, how.options)

    def is_done(path: Path) -> bool:
        return path.exists() and (how.skip_bad or all(row.cause != BAD for row in read_changes(path).left_out))

    def begin() -> list[int]:
        check(index)
        if not is_store(out):  # A finished store stays usable until its update is whole.
            index.write(out)
        return [number for number, path in enumerate(paths) if not is_done(path)]

    def tokenize(numbers: set[int]) -> None:
        if not is_store(out):
            raise VocableError(f"Rank {ranks.number} cannot see {out}. Choose a folder that all nodes share.")
        if numbers:
            with progress_bar("Tokenizing", sum(sizes[n] for n in numbers), "clip", shown=ranks.is_first) as bar:
                for number, group in enumerate(read_groups(data, how)):
                    if number in numbers:
                        make_shard(paths[number], group, how, listeners, bar.update)

    def finish() -> None:
        left_out = []
        for changes in map(read_changes, paths):
            languages.update(changes.gained)
            left_out += changes.left_out
        index.languages = dict((+languages).most_common())
        if not index.languages:
            raise VocableError(f"Every row of {data} was left out. The first: {left_out[0]}")
        write_left_out(out, left_out)
        finish_store(out, index)

    todo = ranks.first(begin)
    ranks.each(lambda: tokenize(set(todo[ranks.number :: ranks.size])))
    ranks.first(finish)
    store = Store(out)
    if ranks.is_first and (left_out := store.left_out):
        hours, listed = sum(row.seconds for row in left_out) / 3600, "\n".join(map(str, left_out[:_LISTED_ROWS]))
        log.warning(
            "%s\nClips left out: %d, with %.3g hours. They are listed in %s.",
            listed,
            len(left_out),
            hours,
            out / LEFT_OUT,
        )
    return store


def _load_listeners(row: Utterance, how: Preparation, listeners: Listeners) -> None:
    untimed = False
    with suppress(*[VocableError] * how.skip_bad):
        spoken = filter(None, (row, how.spoken_answer(row)))
        untimed = bool([each for each in spoken if needs_aligner(each, how.tokenizer.spec.raw)])
    if transcribed := bool(how.curation.recogniser and not row.text):
        listeners.recogniser.check(row.language)
    listened = (how.curation.drop_misaligned and (row.text or transcribed)) or (untimed and how.curation.split)
    if listened or (how.aligns and (untimed or transcribed)):
        listeners.aligner(row.language)
