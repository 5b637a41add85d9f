"""The manual's links lead somewhere, its commands are valid, and its examples run."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
import typer
from corpus import MICRO, make_corpus, read_rows, write_manifest

import vocable
from vocable.cli.commands import app
from vocable.pipelines.config import load_config
from vocable.settings import flatten, read_overrides

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]}
# The other pages need a GPU, a large download or a model that has learnt.
RUN = ["quick-start", "own-data", "README", "corpora", "data", "tokenizers", "commands", "speaking", "speed", "text"]
RUN += ["fine-tuning", "models"]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(block):
    """Their arguments, with the optional ones. Lines that only show a command's form are passed over."""
    for line in block.replace("\\\n", " ").splitlines():
        if (found := re.search(r"(?:^|-m |^\w+=\S+ )vocable ([a-z].*)", line)) and not re.search(r"\.\.\.|HEAD", line):
            yield shlex.split(re.sub(r"\[([^]|]*)[^]]*\]", r"\1", found[1]), comments=True)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_page_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text(encoding="utf-8")):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], file


@pytest.mark.parametrize("page", PAGES)
def test_commands_have_real_options_presets_and_settings(page):
    for name, *arguments in (command for _, block in blocks(page) for command in commands(block)):
        given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
        settings = read_overrides(given["settings"] or []) if name == "train" else {"init": ""}
        if "init" not in settings and not any(value.startswith("py:") for value in settings.values()):
            load_config(given["config"], settings)


def test_every_default_model_has_its_licence_listed():
    files = (path for path in (ROOT / "vocable").rglob("*") if path.suffix in (".py", ".yaml"))
    source = "".join(path.read_text(encoding="utf-8") for path in files)
    names = set(re.findall(r'(?:= "|: "?)([A-Za-z][\w-]+/[A-Za-z][\w.-]+)(?:"|$)', source, re.MULTILINE))
    names = {name for name in names if not re.match(r"(audio|text|multipart|application)/|.*\.pt", name)}
    assert len(names) > 10 and not [name for name in names if f"`{name}`" not in PAGES["credits"].read_text()]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The files that the manual speaks of."""
    folder = tmp_path_factory.mktemp("manual")
    rows = read_rows(
        make_corpus(folder, ("Hello there.", "What I said.", "One, two.", "Quick-jumps-of-my-gaze-vex-by."))
    )
    rows = [row | {"style": "slow"} for row in rows]
    for name, own in {"train": rows, "my-voice": rows, "test": rows[:1]}.items():
        write_manifest(folder / f"{name}.jsonl", own)
    for name in ("clip.wav", "me.wav", "raw/talk.wav", *(f"recordings/{number}.wav" for number in range(4))):
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(folder / "3.wav", folder / name)
    for number, text in enumerate(["Hello", "there.", "Hello", "there."]):
        (folder / "recordings" / f"{number}.txt").write_text(text)
    (folder / "raw" / "talk.txt").write_text("Oh.")
    return folder


@pytest.mark.parametrize("page", RUN)
def test_examples_run(page, home, run_for_manual, cli, tmp_path):
    """As they are written, but that a run is made small and short."""
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    if page not in ("own-data", "README", "data"):
        shutil.copytree(run_for_manual, tmp_path, dirs_exist_ok=True)
    names = {"vocable": vocable, "play": lambda *_: None, "show": lambda *_: None, "reply": ["Hello ", "there."]}
    names |= {"microphone": torch.zeros(2, 4000), "wave": torch.zeros(2, 4000), "lengths": torch.tensor([4000, 9])}
    names |= {"model": vocable.load("runs/mine")} if page == "speaking" else {}
    ran = 0
    for kind, block in blocks(page):
        if kind == "python":
            exec(block, names)
            ran += 1
        for command in commands(block):
            if command[0] not in ("demo", "serve") and "mimi-qwen" not in command:
                small = {"train.steps": 1} if any("init=" in each for each in command) else flatten(MICRO)
                more = [f"{key}={value}" for key, value in small.items()] if command[0] == "train" else []
                status, _, errors = cli(*command, *more)
                assert status == 0, (command, errors)
                ran += 1
    assert ran


@pytest.fixture(scope="module")
def run_for_manual(home, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    store = vocable.prepare(home / "train.jsonl", "mimi", folder / "stores" / "mine", device="cpu")
    vocable.train("tiny", store.folder, folder / "runs" / "mine", overrides=MICRO | {"layouts.asr": 1}, device="cpu")
    shutil.copytree(folder / "runs" / "mine", folder / "runs" / "slt")
    return folder
