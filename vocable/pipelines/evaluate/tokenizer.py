"""A tokenizer's evaluation. When it resumes, finished clips are only encoded again, for the corpus's own figures."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from vocable.errors import VocableError
from vocable.files import PathLike
from vocable.pipelines.evaluate.codes import CodeStatistics
from vocable.pipelines.evaluate.figures import noting, summary
from vocable.pipelines.evaluate.folder import EvaluationFolder, Row
from vocable.pipelines.evaluate.judges import Judges
from vocable.pipelines.evaluate.resynthesis import NO_AUDIO, NO_TEXT, Clip, score_clips
from vocable.pipelines.evaluate.round_trip import RoundTrip, Tokenized, checked_levels
from vocable.tokenizers import Tokenizer
from vocable.unscorable import Unscorable

if TYPE_CHECKING:
    from vocable.metrics.probe import Probe

_PROBE_SECONDS = 10 * 3600  # of training speech, all of which is in memory


def evaluate_tokenizer(
    tokenizer: Tokenizer,
    data: Path,
    folder: EvaluationFolder,
    language: str | None,
    judges: Judges,
    levels: int | None,
    probe_data: PathLike | None,
    seed: int,
) -> dict[str, Any]:
    levels = checked_levels(tokenizer, levels)
    trip, statistics = RoundTrip(tokenizer, levels, data, language), CodeStatistics(tokenizer, levels, seed)
    count, languages = trip.check(folder)
    lessons = _lessons(tokenizer, levels, Path(probe_data), data, language, folder) if probe_data else None
    names = judges.names(*["words", "aligner"] * bool(languages), "speaker", "emotion", "mos", "visqol")
    judges.check_languages(languages)
    if "aligner" in names:
        names["aligner"] = judges["aligner"].load(languages)
    kinds = sorted({str(weight.dtype) for weight in tokenizer.parameters()})
    folder.note(tokenizer.fingerprint, kinds, tokenizer.keep_tail, levels, seed, names)

    def work(numbers: list[int]) -> Iterator[tuple[int, Row]]:
        wanted, probe = set(numbers), _trained_probe(tokenizer, lessons, seed) if lessons and numbers else None
        for chunk in trip.encoded():
            reasons = {e.number: statistics.add(e.source, e.tokens, e.seconds) for e in chunk if e.tokens is not None}
            if not (chunk := [each for each in chunk if each.number in wanted]):
                continue
            sounds, spent = zip(*trip.decoded(chunk), strict=True)
            in_step = tokenizer.spec.frame_rate is not None
            clips = [
                Clip(each.source, each.original, sound, in_step) for each, sound in zip(chunk, sounds, strict=True)
            ]
            for each, row, sound, decoding in zip(chunk, score_clips(clips, judges), sounds, spent, strict=True):
                row["left_out"] |= reasons.get(each.number, dict.fromkeys(("pnmi", "abx"), "It was refused."))
                row |= {"refused": each.refusal} if each.refusal else {}
                with noting(row["left_out"], "probe_wer"):
                    _add_probe(row, probe, tokenizer, each)
                yield each.number, row | folder.save(each.number, sound) | {"spent": [each.spent, decoding]}

    rows = folder.collect(count, work)
    seconds, figures = sum(row["seconds"] for row in rows), summary(rows)
    result: dict[str, Any] = {"tokenizer": tokenizer.name, "utterances": count, "seconds": seconds, "judges": names}
    result["refused"] = sum("refused" in row for row in rows)
    result |= figures | statistics.figures(figures["left_out"])
    for name, spent in zip(
        ("encode_speed", "decode_speed"), zip(*(row["spent"] for row in rows), strict=True), strict=True
    ):
        if None in spent:
            figures["left_out"][name] = NO_AUDIO
        else:
            result[name] = seconds / sum(spent)
    return folder.finish(result, rows)


def _lessons(
    tokenizer: Tokenizer, levels: int, probe_data: Path, data: Path, language: str | None, folder: EvaluationFolder
) -> RoundTrip:
    if tokenizer.spec.frame_rate is None:
        raise VocableError(f"The tokens of '{tokenizer.name}' hold their text already. Leave out --probe.")
    if probe_data.resolve() == data.resolve():
        raise VocableError("The probe would be tested on what it learnt from. Give --probe other data than --data.")
    lessons = RoundTrip(tokenizer, levels, probe_data, language)
    if not lessons.check(folder)[1]:
        raise VocableError(f"{probe_data} has no text for the probe to learn. Give its rows a 'text'.")
    return lessons


@torch.no_grad()
def _trained_probe(tokenizer: Tokenizer, lessons: RoundTrip, seed: int) -> "Probe":
    from vocable.metrics.error_rate import normalise  # It needs transformers, which is slow to import.
    from vocable.metrics.probe import train_probe

    examples, seconds = [], 0.0
    for clip in (clip for chunk in lessons.encoded() for clip in chunk):
        if clip.tokens is None or not clip.source.text:
            continue
        text = " ".join(normalise(clip.source.text, clip.source.language))
        examples.append((tokenizer.latents_of(clip.tokens).to("cpu", torch.bfloat16), text))
        if (seconds := seconds + clip.seconds) >= _PROBE_SECONDS:
            break
    assert tokenizer.spec.frame_rate
    return train_probe(examples, tokenizer.spec.frame_rate, tokenizer.device, seed)


@torch.no_grad()
def _add_probe(row: Row, probe: "Probe | None", tokenizer: Tokenizer, clip: Tokenized) -> None:
    if not probe:
        raise Unscorable(
            "It needs --probe with training data." if tokenizer.spec.hop else "The tokens hold their text."
        )
    if not clip.source.text:
        raise Unscorable(NO_TEXT)
    from vocable.metrics.error_rate import transcript_scores

    row["heard_by_probe"] = "" if clip.tokens is None else probe.transcribe(tokenizer.latents_of(clip.tokens))
    scores = transcript_scores(clip.source.text, row["heard_by_probe"], clip.source.language)
    row["scores"] |= {f"probe_{name}": pair for name, pair in scores.items()}
