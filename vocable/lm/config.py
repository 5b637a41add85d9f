"""The settings that define a language model."""

from dataclasses import asdict, dataclass, field

from vocable.errors import VocableError
from vocable.lm.adapters import AdapterConfig
from vocable.lm.ctc import CtcConfig
from vocable.lm.fusion import AlignedConfig
from vocable.lm.heads.base import SpeechHead
from vocable.lm.heads.codes import CodesConfig
from vocable.lm.heads.flow import FlowConfig
from vocable.lm.heads.gaussian import GaussianConfig
from vocable.lm.space import SpeechConfig
from vocable.plugins import is_plugin, plugin_class
from vocable.pretrained.backbone import SCRATCH, ScratchConfig
from vocable.settings import bounded, choice
from vocable.text import TextConfig
from vocable.tokenizers import Tokenizer

HEADS = ("flow", "codes", "gaussian")


@dataclass
class LayoutWeights:
    """How often each task is trained, relative to the others."""

    interleaved: float = bounded(0.0, 0)
    tts: float = bounded(0.0, 0)
    asr: float = bounded(0.0, 0)
    speech: float = bounded(0.0, 0)
    qa: float = bounded(0.0, 0)
    aligned: float = bounded(0.0, 0)

    @property
    def trained(self) -> dict[str, float]:
        return {name: weight for name, weight in asdict(self).items() if weight}


@dataclass
class VoiceConfig:
    share: float = bounded(0.8, 0, 1)
    seconds: float = bounded(3.0, 0.1)
    styled: float = bounded(0.9, 0, 1)


@dataclass
class ModelConfig:
    tokenizer: str = "mimi"
    backbone: str = SCRATCH
    head: str = choice(*HEADS, plugins=True)
    language: str | None = None
    max_seconds: float = bounded(60.0, 0.1)
    stop_weight: float = bounded(1.0, 0)
    scratch: ScratchConfig = field(default_factory=ScratchConfig)
    text: TextConfig = field(default_factory=TextConfig)
    layouts: LayoutWeights = field(default_factory=LayoutWeights)
    voice: VoiceConfig = field(default_factory=VoiceConfig)
    speech: SpeechConfig = field(default_factory=SpeechConfig)
    adapter: AdapterConfig = field(default_factory=AdapterConfig)
    ctc: CtcConfig = field(default_factory=CtcConfig)
    aligned: AlignedConfig = field(default_factory=AlignedConfig)
    codes: CodesConfig = field(default_factory=CodesConfig)
    gaussian: GaussianConfig = field(default_factory=GaussianConfig)
    flow: FlowConfig = field(default_factory=FlowConfig)

    @property
    def writes(self) -> bool:
        """Whether any trained layout has text targets."""
        return bool(self.layouts.asr or self.layouts.qa or self.by_word)

    @property
    def by_word(self) -> bool:
        """Whether steps are words, as in a TASLM."""
        return bool(self.layouts.aligned)

    @property
    def text_source(self) -> str | None:
        """The model whose tokens `text.kind=backbone` takes."""
        return self.text.source if self.backbone == SCRATCH else self.backbone

    @property
    def answers_by(self) -> str:
        """The layout in which `qa` speaks its answers."""
        return "interleaved" if self.layouts.interleaved else "tts"

    def patch(self, tokenizer: Tokenizer) -> int:
        """The frames in a step. Codes are predicted singly, and a word in `interleaved` may be as short as a frame."""
        if self.head == "codes" or self.layouts.interleaved:
            return 1
        return max(1, int(self.speech.patch_ms * (tokenizer.spec.frame_rate or 0) / 1000 + 1e-6))

    def check(self) -> None:
        """Refuse settings that contradict each other."""
        if not self.layouts.trained:
            raise VocableError("No task is trained. Give a layout a weight, such as layouts.tts=1.")
        if is_plugin(self.head):
            plugin_class(self.head, SpeechHead)  # type: ignore[type-abstract]
        if self.text.kind == "backbone" and not self.text_source:
            raise VocableError(
                "A backbone made from scratch has no text tokens of its own. "
                "Set backbone= to a pretrained model, text.source= to borrow one's tokens, or text.kind=sentencepiece."
            )
        if self.by_word and len(self.layouts.trained) > 1:
            other = next(iter(self.layouts.trained))
            raise VocableError(f"layouts.aligned reads words and layouts.{other} frames. Set one of them to 0.")
        if self.by_word and self.text.kind != "backbone":
            raise VocableError("layouts.aligned adapts a text model. Set backbone= to one, and text.kind=backbone.")
        if self.by_word and self.head == "gaussian" and self.gaussian.postnet_layers:
            raise VocableError("A word's code is final once it is sampled. Set gaussian.postnet_layers=0.")
        if self.by_word and (self.adapter.kind != "linear" or (self.head, self.flow.network) == ("flow", "dit")):
            raise VocableError("Encoders and the DiT read frames, not words. Set adapter.kind=linear flow.network=mlp.")
        if self.adapter.kind == "semantic" and self.head == "codes":
            raise VocableError("adapter.kind=semantic reads latents. Use head=flow or head=gaussian.")
        if self.ctc.weight and self.text.kind == "backbone":
            raise VocableError("CTC needs a small vocabulary. Set ctc.weight=0, or text.kind=letters.")

    def check_tokenizer(self, tokenizer: Tokenizer) -> None:
        """Refuse settings that ask for more than the tokenizer has."""
        spec, name = tokenizer.spec, tokenizer.name
        if not (spec.frame_rate or self.by_word):
            raise VocableError(
                f"The steps of '{name}' are words. Train a taslm preset on it, or use another tokenizer."
            )
        if spec.frame_rate and self.by_word:
            raise VocableError(
                f"The steps of '{name}' are frames, and layouts.aligned needs words. Set tokenizer= to a trained TASTE."
            )
        if spec.frame_rate and spec.speaker_width:
            raise VocableError(f"The frames of '{name}' carry no voice. Train a TASTE on it, or use another tokenizer.")
        if self.head == "codes" and not spec.levels:
            raise VocableError(f"'{name}' has no codes. Use head=flow or head=gaussian.")
        if self.head == "codes" and (self.codes.levels or 0) > spec.levels:
            raise VocableError(
                f"codes.levels is {self.codes.levels}, but '{name}' has {spec.levels}. Use at most that."
            )
        if self.adapter.kind == "semantic" and not spec.semantic:
            raise VocableError(f"'{name}' has no semantic encoder. Set adapter.kind=patch, or use holitok-unite.")
        if (self.speech.width or 0) > spec.width:
            raise VocableError(f"speech.width is {self.speech.width}, but '{name}' has {spec.width}. Use at most that.")
