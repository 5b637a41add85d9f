"""The authors' released TASLM, read strictly into the one model."""

from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from vocable.errors import VocableError
from vocable.files import read_json
from vocable.lm.config import LayoutWeights, ModelConfig
from vocable.lm.fusion import AlignedConfig
from vocable.lm.heads.gaussian import GaussianConfig
from vocable.lm.model import SpeechLM
from vocable.lm.saved import CorpusFacts, Description, Trained
from vocable.pretrained.backbone import Backbone
from vocable.text import TextConfig
from vocable.text.backbone import BackboneVocabulary
from vocable.tokenizers import Tokenizer, load_tokenizer
from vocable.tokenizers.checkpoints import DESCRIPTION, fetch, fitting
from vocable.tokenizers.shards import Shards
from vocable.tokenizers.taste.checkpoint import QUANTIZER, folded, layer
from vocable.tokenizers.taste.release import RELEASE, TASTE, read_config

_BACKBONE = "meta-llama/Llama-3.2-1B"  # Only a name: its weights are in the release.
_LLAMA = "spoken_lm.language_model.base_model.model."
_FUSION, _HEAD = "spoken_lm.fuse_for_bridge_in_llm", "spoken_lm.extract_for_bridge_out_llm"
_EMBEDDING, _TEXT_HEAD = "model.embed_tokens.weight", "lm_head.weight"
_VOCABULARY_FILES = "tokenizer_config.json", "special_tokens_map.json", "tokenizer.json"
_LORA = "spoken_lm_config.kwargs_for_lora"
_SUPPORTED = {
    "text_config.model_type": "llama",
    "spoken_lm_config.delay": 1,
    "spoken_lm_config.delay_level": "word",
    "spoken_lm_config.audio_embed_conv_mode": "fill_forward",
    "spoken_lm_config.in_llm_module": "weighted_sum",
    "spoken_lm_config.out_llm_module": "continue_latent_linear_last",
    "spoken_lm_config.use_lora": True,
}
# What of `text_config` describes the network. The rest is an old library's settings for generation.
_ARCHITECTURE = """model_type vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads
num_key_value_heads head_dim hidden_act rms_norm_eps max_position_embeddings rope_theta rope_scaling rope_parameters
attention_bias mlp_bias tie_word_embeddings bos_token_id eos_token_id"""


@dataclass(frozen=True)
class Released(Description):
    source: str  # a Hub id or an absolute folder
    lora_scale: float

    @classmethod
    def find(cls, name: str) -> "Released":
        source = str(Path(name).resolve()) if Path(name).is_dir() else name
        settings, path = read_config(source, _SUPPORTED), fetch(source, DESCRIPTION)
        try:
            text, scale = read_json(path)["text_config"], settings[f"{_LORA}.lora_alpha"] / settings[f"{_LORA}.lora_r"]
            backbone = {"model_type": "llama"} | {key: text[key] for key in _ARCHITECTURE.split() if key in text}
        except (KeyError, TypeError, ZeroDivisionError) as error:
            raise VocableError(f"{path} does not describe a TASLM ({error!r}). Download or copy it again.") from error
        config = ModelConfig(
            tokenizer=TASTE if source == RELEASE else source,
            backbone=_BACKBONE,
            head="gaussian",
            language="en",
            text=TextConfig("backbone", numbers="keep"),
            layouts=LayoutWeights(aligned=1.0),
            aligned=AlignedConfig(chat_template=False, bias=True, leading_space=True),
            gaussian=GaussianConfig(
                mlp=False, shared_variance=True, l1_weight=0, l2_weight=0.5, kl_weight=0.5, flux_weight=0, temperature=0
            ),
        )
        return cls(path.parent, config, CorpusFacts(["en"], 1.0, takes_voice=True), "", backbone, source, scale)

    def load_tokenizer(self, device: str | torch.device | None, precision: str = "fp32") -> Tokenizer:
        return load_tokenizer(self.config.tokenizer, device, precision)

    def load(self, tokenizer: Tokenizer, config: ModelConfig | None = None, precision: str = "fp32") -> Trained:
        if tokenizer.name != self.config.tokenizer:
            raise VocableError(f"{self.source} reads the tokens of '{self.config.tokenizer}', not '{tokenizer.name}'.")
        folder = [fetch(self.source, f"llama_tokenizer/{name}") for name in _VOCABULARY_FILES][-1].parent
        vocabulary, backbone = BackboneVocabulary("keep", str(folder)), self._backbone(self.lora_scale, precision)
        weights = Shards(self.source, "spoken_lm.", f"{QUANTIZER}.project_out.")
        # The text pad stands at a last position that predicts nothing.
        weights.drop(r"^spoken_lm\.(language_model\.|pad_text_unit_embed$)")
        with fitting(weights, self._misfit), torch.random.fork_rng(devices=[]):
            model = SpeechLM(config or self.config, backbone, tokenizer)
            for part, own in _speech_parts(weights).items():
                model.get_submodule(part).load_state_dict(own)
        return Trained(model, vocabulary, self.corpus, lambda: self._backbone(0, precision))

    @property
    def _misfit(self) -> str:
        return f"The weights in {self.source} are not those of the TASLM that it describes"

    def _backbone(self, lora_scale: float, precision: str) -> Backbone:
        """With its adapters merged in at `lora_scale`. For bf16, each matrix is rounded as it is read."""
        weights = Shards(self.source, "spoken_lm.language_model.")
        kind = torch.bfloat16 if precision == "bf16" else torch.float32

        def take(key: str) -> Tensor:
            name = _LLAMA + key.removesuffix(".weight")
            if f"{name}.base_layer.weight" not in weights:
                weight = weights.pop(_LLAMA + key)
            else:
                parts = "base_layer", "lora_B.default", "lora_A.default"
                base, up, down = (weights.pop(f"{name}.{part}.weight").float() for part in parts)
                weight = base.addmm_(up, down, alpha=lora_scale)
            return weight.to(kind if weight.ndim > 1 else torch.float32)

        with fitting(weights, self._misfit):
            # Of two tied weights, a file keeps either or both.
            tables = [take(key) for key in (_EMBEDDING, _TEXT_HEAD) if _LLAMA + key in weights] or [take(_EMBEDDING)]
            tied = torch.equal(tables[0], tables[-1])
            if len(tables) == 1 and not self.backbone.get("tie_word_embeddings"):
                raise KeyError(_LLAMA + _TEXT_HEAD)
            backbone = Backbone.from_description(self.backbone | {"tie_word_embeddings": tied})
            own = {_EMBEDDING: tables[0], _TEXT_HEAD: tables[0 if tied else 1]}
            del tables
            own |= {key: take(key) for key in backbone.lm.state_dict() if key not in own}
            backbone.lm.load_state_dict(own, assign=True)
            backbone.lm.tie_weights()
        return backbone


def _speech_parts(weights: Shards) -> dict[str, dict[str, Tensor]]:
    """The state of each part beside the backbone."""
    reader = [each.float() for each in layer(weights.pop, f"{_FUSION}.linear")]
    weight, bias = folded(layer(weights.pop, f"{QUANTIZER}.project_out"), (reader[0], reader[1]))
    pad = F.linear(weights.pop("spoken_lm.pad_audio_unit_embed").float(), *reader)
    mean, offset = layer(weights.pop, f"{_HEAD}.fc_mu")
    log_variance = weights.pop(f"{_HEAD}.b_logvar").float()
    # The authors predict the mean plus one deviation. In the bias, that is what temperature 0 gives.
    offset = offset + (log_variance / 2).exp()
    return {
        "adapter": {"weight": weight},
        "fusion": {"gates": weights.pop(f"{_FUSION}.weights"), "pad": pad, "bias": bias},
        "head": {"moments.weight": mean, "moments.bias": offset, "log_variance": log_variance},
    }
