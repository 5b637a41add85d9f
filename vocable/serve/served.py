"""What a server offers: a model with its named voices, or a tokenizer that only edits."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vocable.audio import AudioLike
from vocable.errors import VocableError, unknown
from vocable.files import PathLike
from vocable.pipelines.model import Model, WordModel, load
from vocable.pipelines.names import is_tokenizer
from vocable.serve.errors import Refusal
from vocable.tokenizers import Tokenizer, load_tokenizer
from vocable.tokens import Tokens

DEFAULT_VOICE = "default"


class Served:
    def __init__(self, name: str, target: Model | Tokenizer, voices: Mapping[str, AudioLike] | None = None) -> None:
        self.name, self.target = name, target
        self.tokenizer = target if isinstance(target, Tokenizer) else target.tokenizer
        self.tasks = [*(target.tasks if isinstance(target, Model) else ()), *["edit"] * bool(self.tokenizer.language)]
        if not self.tasks:
            raise VocableError(f"'{name}' is a tokenizer of frames, with nothing to serve. Give a model or a TASTE.")
        self._created = int(time.time())
        self._voices: dict[str, Tokens | None] = {DEFAULT_VOICE: None}
        for voice, recording in (voices or {}).items():
            if not isinstance(target, Model):
                raise VocableError("A tokenizer only edits, in each recording's own voice. Leave out --voice.")
            self._voices[voice] = target.voice(recording)

    @classmethod
    def load(cls, name: PathLike, voices: Mapping[str, AudioLike], device: str | None, precision: str) -> "Served":
        target = (load_tokenizer if is_tokenizer(name) else load)(name, device, precision)
        # Clients learn a folder's name, and not where it lies.
        served = cls(Path(name).resolve().name if Path(name).exists() else str(name), target, voices)
        if isinstance(target, Model):
            target.warm_up()
        return served

    def model_for(self, task: str) -> Model:
        if not isinstance(self.target, Model):
            raise Refusal("This server has a tokenizer, which only edits. Serve a model for the other routes.")
        self.target.check_task(task)
        return self.target

    def voice(self, name: str) -> Tokens | None:
        if name not in self._voices:
            raise Refusal(str(unknown("voice", name[:80], self._voices)), "voice")
        return self._voices[name]

    def describe(self) -> dict[str, Any]:
        """OpenAI's model object, and beside it what this one can do."""
        card = {"id": self.name, "object": "model", "created": self._created, "owned_by": "vocable"}
        card |= {"tasks": self.tasks, "voices": list(self._voices)}
        if not isinstance(model := self.target, Model):
            return card | {"languages": [self.tokenizer.language]}
        return card | {
            "languages": model.corpus.languages,
            "styles": model.corpus.styles,
            "takes_voice": model.corpus.takes_voice,
            "takes_history": isinstance(model, WordModel),
            "speaks_answers": model.speaks_answers,
        }
