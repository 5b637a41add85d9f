"""`export`: a run's model or tokenizer as a folder that loads anywhere, with a card for the Hub."""

import shutil
from pathlib import Path
from typing import Any

import yaml

from vocable import __version__
from vocable.errors import VocableError
from vocable.files import PathLike, atomic, read_json, write_json
from vocable.lm.saved import DESCRIPTION, TOKENIZER, VOCABULARY, WEIGHTS, find_model
from vocable.pipelines.info import info
from vocable.text import base_language
from vocable.tokenizers import PAST_FILE, checkpoints
from vocable.tokenizers.holitok.checkpoint import CODEC, SEMANTIC
from vocable.tokenizers.taste.saved import VOCODER

_CARD = "README.md"
_PIPELINES = {"tts": "text-to-speech", "asr": "automatic-speech-recognition"}
_USES = {
    "tts": 'model.speak("Hello there.").save("hello.wav")',
    "asr": 'print(model.transcribe("clip.wav"))',
    "qa": 'print(model.answer("question.wav").text)',
    "continue": 'model.continue_speech("clip.wav").audio.save("more.wav")',
}
_FACTS = (
    *("tasks", "languages", "tokenizer", "backbone", "head", "parameters", "takes_voice"),
    *("sample_rate", "frame_rate", "levels", "codebook_size", "width", "fingerprint"),
)


def export(run: PathLike, out: PathLike) -> dict[str, Any]:
    """Write the model or tokenizer of `run` to the new folder `out`, which is loaded once to check it."""
    run, out = Path(run), Path(out)
    if not (is_tokenizer := (run / checkpoints.DESCRIPTION).is_file()):
        run = find_model(run).folder
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise VocableError(f"{out} exists. Choose a new or empty folder.")
    with atomic(out.absolute()) as folder:
        _copy(run, folder, checkpoints.DESCRIPTION if is_tokenizer else DESCRIPTION)
        facts = info(folder)
        (folder / _CARD).write_text(_card(out.resolve().name, facts), encoding="utf-8")
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    return {"out": str(out), "kind": facts["kind"], "megabytes": size / 1e6}


def _copy(source: Path, target: Path, description: str) -> None:
    """A model or a tokenizer, with those parts that no other machine could fetch by their names."""
    if source.is_file():  # the authors' checkpoint
        target.mkdir()
        shutil.copyfile(source, target / (CODEC if source.suffix.lower() == ".pt" else PAST_FILE))
        if source.suffix.lower() == ".pt" and source.with_name(SEMANTIC).is_file():
            shutil.copyfile(source.with_name(SEMANTIC), target / SEMANTIC)
        return
    if not source.is_dir():
        raise VocableError(f"The run needs {source}, which is gone. Restore it.")
    described = read_json(source / description) if (source / description).is_file() else {}
    if "settings" not in described:  # It is in its authors' layout.
        shutil.copytree(source, target, ignore=shutil.ignore_patterns(".*"), copy_function=shutil.copyfile)
        return
    target.mkdir()
    shutil.copyfile(source / WEIGHTS, target / WEIGHTS)
    if (source / VOCABULARY).is_dir():
        shutil.copytree(source / VOCABULARY, target / VOCABULARY)
    settings = described["settings"]
    for part, name in ((TOKENIZER, settings.get("tokenizer")), (VOCODER, settings.get("taste", {}).get("vocoder"))):
        if (source / part).is_dir() or _is_local(name):
            _copy(source / part if (source / part).is_dir() else Path(name), target / part, checkpoints.DESCRIPTION)
    for name in (settings.get("taste", {}).get("whisper"), settings.get("aligner")):
        if name and Path(name).exists():
            raise VocableError(
                f"The tokenizer needs the folder {name}, which other machines lack. "
                f"Put that model on the Hub, and write its id in {source / description}."
            )
    write_json(target / description, _without_paths(described))


def _is_local(name: object) -> bool:
    return isinstance(name, str) and Path(name).is_absolute() and Path(name).name != ""


def _without_paths(value: Any) -> Any:
    """Where the parts once lay is nobody else's business."""
    if isinstance(value, dict):
        return {key: _without_paths(each) for key, each in value.items()}
    return Path(value).name if _is_local(value) else value


def _card(title: str, facts: dict[str, Any]) -> str:
    tasks, model = facts.get("tasks", []), facts["kind"] == "model"
    head = {
        "library_name": "vocable",
        "pipeline_tag": next((_PIPELINES[task] for task in tasks if task in _PIPELINES), "audio-to-audio"),
        "tags": ["speech", "speech-language-model" if model else "speech-tokenizer"],
        "language": [*dict.fromkeys(map(base_language, facts.get("languages", [])))],
        "base_model": backbone if (backbone := facts.get("backbone", "")).count("/") == 1 else None,
    }
    if model:
        use = ['model = vocable.load("OWNER/NAME")  # this repository, or its folder']
        use += [_USES[task] for task in tasks if task in _USES]
    else:
        use = ['tokenizer = vocable.load_tokenizer("OWNER/NAME")  # this repository, or its folder']
        use += ['tokenizer.decode(tokenizer.encode("clip.wav")).save("back.wav")']
    cells = {
        key: ", ".join(facts[key]) if isinstance(facts[key], list) else facts[key] for key in _FACTS if key in facts
    }
    lines = [
        f"---\n{yaml.safe_dump({key: value for key, value in head.items() if value}, sort_keys=False)}---\n",
        f"# {_code(title)}\n",
        f"A speech {'language model' if model else 'tokenizer'}, exported by Vocable {__version__}.\n",
        "```python\nimport vocable\n",
        *use,
        "```\n\n| | |\n|---|---|",
        *(f"| {key.replace('_', ' ')} | {_code(value)} |" for key, value in cells.items() if value not in (None, 0)),
        "\nThe terms of its training data, and of the models that it is built on, apply to it too.\n",
    ]
    return "\n".join(lines)


def _code(value: object) -> str:
    """As code, so that a name stays text in Markdown."""
    return "`" + " ".join(str(value).replace("`", "'").replace("|", "/").split()) + "`"
