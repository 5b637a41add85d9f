"""Any causal LM as the backbone: packed or not, and fully trained, frozen or with LoRA."""

import shutil

import pytest
import torch
from corpus import hum, make_backbone, read_rows
from safetensors.torch import load_file
from torch.nn import functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

import vocable
from vocable import VocableError
from vocable.decoding.cache import Cache
from vocable.layers.packing import Packing
from vocable.lm.parts import Given, Speak
from vocable.lm.sequence import Marker
from vocable.pretrained.backbone import Backbone

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CPU = torch.device("cpu")

# The settings of each family, and whether it can be packed.
FAMILIES = {
    "qwen2": ({"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}, True),
    "qwen3": ({"tie_word_embeddings": True}, True),
    "mixtral": ({"num_local_experts": 3}, True),
    "qwen3_moe": ({"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8}, True),
    "gpt2": ({}, True),
    "granite": ({"logits_scaling": 4.0, "embedding_multiplier": 3.0}, True),
    "gemma2": ({"attn_logit_softcapping": 1.0, "final_logit_softcapping": 0.5}, False),
    "lfm2": ({"layer_types": ["conv", "full_attention"]}, False),  # Its convolutions reach across a border.
    "mamba": ({}, False),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_backbone_gives_its_own_logits_together_and_step_by_step(family, tmp_path, caplog):
    settings, packs = FAMILIES[family]
    source, backbone = make_backbone(tmp_path, family, **settings), Backbone.from_pretrained(str(tmp_path), None)
    assert backbone.packs == packs == ("unpacked" not in caplog.text)
    texts = torch.randint(99, (22,), generator=torch.Generator().manual_seed(0)).split([9, 2, 11])
    with torch.no_grad():
        expected = [source(ids[None]).logits[0] for ids in texts]
        together = backbone(backbone.embed(torch.cat(texts)), Packing([9, 2, 11], CPU))
        torch.testing.assert_close(backbone.logits(together), torch.cat(expected), atol=1e-4, rtol=1e-4)

        cache = Cache(CPU)
        backbone(backbone.embed(torch.cat([texts[0][:8], texts[2][:10]])), cache.extend([0, 1], [8, 10]))
        last = backbone(backbone.embed(torch.stack([texts[0][8], texts[2][10]])), cache.extend([0, 1], [1, 1]))
        torch.testing.assert_close(list(backbone.logits(last)), [expected[0][8], expected[2][10]], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("tune", ["full", "lora"])
def test_a_backbone_trains_and_travels_with_the_model(family, tune, train_toy, tmp_path):
    make_backbone(tmp_path / "backbone", family, **FAMILIES[family][0])
    settings = {"backbone": str(tmp_path / "backbone"), "tune": tune, "layouts.asr": 1, "train.steps": 2}
    if (family, tune) == ("mamba", "lora"):  # It reads its projections' weights directly, past any adapter.
        with pytest.raises(VocableError, match="LoRA does not fit"):
            train_toy(tmp_path / "run", settings)
        return
    trained = train_toy(tmp_path / "run", settings)
    shutil.rmtree(tmp_path / "backbone")
    again = train_toy(tmp_path / "child", {"init": str(tmp_path / "run"), "train.lr": 0, "train.steps": 1})
    assert again["valid_loss"] == pytest.approx(trained["valid_loss"], abs=1e-5)
    assert vocable.load(tmp_path / "run", "cpu").speak("café 21").seconds > 0


@pytest.mark.parametrize("tune", ["full", "frozen", "lora"])
def test_tune_decides_which_weights_change(tune, train_toy, tmp_path):
    before = make_backbone(tmp_path / "backbone", "qwen3", vocab_size=49152).model.state_dict()
    AutoTokenizer.from_pretrained(SMOL).save_pretrained(tmp_path / "backbone")
    settings = {"backbone": str(tmp_path / "backbone"), "text.kind": "backbone", "tune": tune, "lora.rank": 2}
    train_toy(tmp_path / "run", settings)
    after = load_file(tmp_path / "run" / "model.safetensors")
    changes = {name: after[f"backbone.lm.model.{name}"] - weight for name, weight in before.items()}
    expected = {"full": set(before), "frozen": set(), "lora": {name for name in before if "_proj" in name}}
    assert {name for name, change in changes.items() if change.any()} == expected[tune]
    if tune == "lora":
        assert {int(torch.linalg.matrix_rank(changes[name], atol=1e-6)) for name in expected[tune]} == {2}


def test_smollm2_packs_and_learns_with_its_own_tokens(train_toy, tmp_path):
    settings = {"backbone": SMOL, "text.kind": "backbone", "tune": "frozen", "layouts.asr": 1, "train.steps": 3}
    train_toy(tmp_path, settings | {"train.lr": 5e-5, "train.valid_every": 1, "train.keep": 1})
    rows, model = read_rows(tmp_path / "metrics.jsonl"), vocable.load(tmp_path, "cpu")
    assert rows[-1]["valid_loss"] < rows[0]["valid_loss"]
    ids, backbone = torch.tensor(model.vocabulary.write("The capital of France is", "en")), model.lm.backbone
    with torch.no_grad():
        logits = backbone.logits(backbone(backbone.embed(ids), Packing([len(ids)], CPU)))
        expected = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)(ids[None]).logits[0]
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)
    assert backbone.packs
    assert isinstance(model.transcribe(hum([0])[0]), str)
    shutil.rmtree(tmp_path)  # gigabytes


def test_generation_ends_where_a_table_of_positions_does(train_toy, tmp_path, caplog):
    make_backbone(tmp_path / "backbone", "gpt2", n_positions=64)
    train_toy(tmp_path / "run", {"backbone": str(tmp_path / "backbone"), "layouts.asr": 1, "train.steps": 1})
    model = vocable.load(tmp_path / "run", "cpu", compile=False)
    model._bans[:, model.vocabulary.end_id] = -torch.inf
    model.lm.stop.bias.fill_(-100)
    assert model.transcribe(hum([0, 1, 2])[0])
    assert "cut short" in caplog.text
    assert model.speak("red one red one").stop_reason == "length"
    with pytest.raises(VocableError, match="has only 64 positions"):
        model.generate([[Given([1] * 65, Marker.WORD), Speak(None, 65)]])


def test_a_model_that_sees_ahead_is_refused(train_toy, tmp_path):
    make_backbone(tmp_path / "backbone", "bert")
    with pytest.raises(VocableError, match="Give a causal language model"):
        train_toy(tmp_path / "run", {"backbone": str(tmp_path / "backbone")})


def test_a_random_backbone_is_never_frozen(train_toy, tmp_path):
    with pytest.raises(VocableError, match="would leave the backbone random"):
        train_toy(tmp_path, {"tune": "lora"})


@pytest.mark.parametrize("rows", [0, 1, 7])
def test_text_losses_in_chunks_equal_the_plain_ones(rows, tmp_path, monkeypatch):
    make_backbone(tmp_path, "qwen2")
    backbone, generator = Backbone.from_pretrained(str(tmp_path), None), torch.Generator().manual_seed(rows)
    hidden = torch.randn(rows, 32, generator=generator, requires_grad=True)
    ids, weights = torch.randint(99, (rows,), generator=generator), torch.rand(rows, generator=generator)
    monkeypatch.setattr("vocable.pretrained.backbone._CHUNK_LOGITS", 3 * 99)
    both = backbone.text_losses(hidden, ids)[0], F.cross_entropy(backbone.logits(hidden), ids, reduction="none")
    torch.testing.assert_close(*both)
    inputs = hidden, backbone.text_layers[1].weight
    torch.testing.assert_close(*(torch.autograd.grad(losses @ weights, inputs) for losses in both))
