"""The settings that define a language model."""

from dataclasses import asdict, dataclass, field

from vocable.errors import VocableError
from vocable.lm.heads.codes import CodesConfig
from vocable.lm.heads.flow import FlowConfig
from vocable.lm.heads.gaussian import GaussianConfig
from vocable.lm.space import SpeechConfig
from vocable.pretrained.backbone import SCRATCH, ScratchConfig
from vocable.settings import bounded, choice
from vocable.text import TextConfig
from vocable.tokenizers import Tokenizer


@dataclass
class LayoutWeights:
    """How often each task is trained, relative to the others."""

    interleaved: float = bounded(0.0, 0)
    tts: float = bounded(0.0, 0)
    asr: float = bounded(0.0, 0)
    speech: float = bounded(0.0, 0)

    @property
    def trained(self) -> dict[str, float]:
        return {name: weight for name, weight in asdict(self).items() if weight}


@dataclass
class VoiceConfig:
    share: float = bounded(0.8, 0, 1)
    seconds: float = bounded(3.0, 0.1)


@dataclass
class ModelConfig:
    tokenizer: str = "mimi"
    backbone: str = SCRATCH
    head: str = choice("flow", "codes", "gaussian")
    language: str | None = None
    max_seconds: float = bounded(60.0, 0.1)
    stop_weight: float = bounded(1.0, 0)
    scratch: ScratchConfig = field(default_factory=ScratchConfig)
    text: TextConfig = field(default_factory=TextConfig)
    layouts: LayoutWeights = field(default_factory=LayoutWeights)
    voice: VoiceConfig = field(default_factory=VoiceConfig)
    speech: SpeechConfig = field(default_factory=SpeechConfig)
    codes: CodesConfig = field(default_factory=CodesConfig)
    gaussian: GaussianConfig = field(default_factory=GaussianConfig)
    flow: FlowConfig = field(default_factory=FlowConfig)

    @property
    def writes(self) -> bool:
        """Whether any trained layout has text targets."""
        return "asr" in self.layouts.trained

    def check(self) -> None:
        """Refuse settings that contradict each other."""
        if not self.layouts.trained:
            raise VocableError("No task is trained. Give a layout a weight, such as layouts.tts=1.")
        if self.text.kind == "backbone" and self.backbone == SCRATCH:
            raise VocableError(
                "A backbone made from scratch has no text tokens of its own. "
                "Set backbone= to a pretrained model, or text.kind=sentencepiece."
            )

    def check_tokenizer(self, tokenizer: Tokenizer) -> None:
        """Refuse settings that ask for more than the tokenizer has."""
        spec, name = tokenizer.spec, tokenizer.name
        if not spec.frame_rate:
            raise VocableError(f"The steps of '{name}' are words, and the layouts need frames. Use another tokenizer.")
        if self.head == "codes" and not spec.levels:
            raise VocableError(f"'{name}' has no codes. Use head=flow or head=gaussian.")
        if self.head == "codes" and (self.codes.levels or 0) > spec.levels:
            raise VocableError(
                f"codes.levels is {self.codes.levels}, but '{name}' has {spec.levels}. Use at most that."
            )
        if (self.speech.width or 0) > spec.width:
            raise VocableError(f"speech.width is {self.speech.width}, but '{name}' has {spec.width}. Use at most that.")
