"""`compare`: train the same model on several tokenizers, or take finished runs, and score them side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vocable.data.corpus import read_corpus
from vocable.errors import VocableError
from vocable.files import PathLike, check_output_folder, read_json, write_json
from vocable.noise import stable_hash
from vocable.pipelines.compare.report import write_reports
from vocable.pipelines.compare.scoring import check_test, score_systems
from vocable.pipelines.compare.split import split
from vocable.pipelines.compare.systems import finished_systems, plan_systems, train_system
from vocable.pipelines.compare.table import tabulate
from vocable.pipelines.evaluate.judges import Choice, Judges
from vocable.ranks import join_ranks

_MARKER = ".vocable-comparison"


def compare(
    config: PathLike | Sequence[PathLike],
    data: PathLike,
    out: PathLike,
    *,
    tokenizers: Sequence[PathLike] | str | None = None,
    test: PathLike | None = None,
    seeds: Sequence[int] = (),
    overrides: Mapping[str, Any] | None = None,
    judge: Choice = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Train `config` on the manifest `data` for each of `tokenizers` and `seeds`, and score the runs on `test`.

    Without `test`, some of `data` is held out. Without `tokenizers`, `config` lists finished runs, and `data` is the
    test. Called again, it keeps what is finished. Under a launcher, every rank makes the same call.
    """
    ranks, folder, data = join_ranks(device), Path(out), Path(data)
    judges = Judges(judge, ranks.device)
    given = [*map(str, config)] if isinstance(config, list | tuple) else [str(config)]
    ranks.first(lambda: check_output_folder(folder, _MARKER))
    if tokenizers is None:
        if test or seeds or overrides:
            raise VocableError("Finished runs are compared as they are. Give --tokenizers, or only runs and --data.")
        systems, tested = ranks.each(lambda: finished_systems(given)), data
        ranks.each(lambda: check_test(tested, systems, judges))
        ranks.first(lambda: _claim(folder, None))
    else:
        if len(given) != 1:
            raise VocableError(f"With --tokenizers, give one preset or YAML file, not {', '.join(given)}.")
        names = tokenizers.split(",") if isinstance(tokenizers, str) else [*map(str, tokenizers)]
        systems = plan_systems(given[0], names, seeds, overrides or {}, data, folder, ranks)
        ranks.each(lambda: check_test(Path(test or data), systems, judges, data if test else None))
        ranks.first(lambda: _claim(folder, f"{stable_hash(_contents(data, systems[0].language), bool(test)):x}"))
        taught, tested = (data, Path(test)) if test else ranks.first(lambda: split(data, folder, systems[0].language))
        for system in systems:
            train_system(system, taught, folder, ranks)
    scored = score_systems(systems, tested, folder, judges, ranks)

    def report() -> dict[str, Any]:
        write_reports(result := tabulate(scored, tested), scored, folder)
        return result

    return ranks.first(report)


def _contents(data: Path, language: str | None) -> object:
    if data.is_file() and data.suffix == ".jsonl":
        return data.read_bytes()
    return sum(stable_hash(row.id, row.text, row.speaker) for row in read_corpus(data, language))


def _claim(folder: Path, data: str | None) -> None:
    """Other training data would replace the split and the stores, which the folder's runs need."""
    before = read_json(folder / _MARKER) if (folder / _MARKER).exists() else None
    if before and data and before != data and (folder / "runs").exists():
        raise VocableError(f"The runs in {folder} began on other data. Give the same --data, or choose another --out.")
    write_json(folder / _MARKER, data or before)
