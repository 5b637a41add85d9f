from dataclasses import fields

import pytest
import torch
from safetensors.torch import load_file, save_file

from vocable.errors import VocableError
from vocable.tokens import Tokens

CODES = torch.arange(6).view(3, 2).T
LATENTS = torch.linspace(-1, 1, 8).view(2, 4)
METADATA = {"format_version": "1", "fingerprint": "abc", "num_samples": "100"}


@pytest.mark.parametrize(
    "tokens",
    [
        Tokens(CODES, None, 100, "abc"),
        Tokens(None, LATENTS, 100, "abc"),
        Tokens(None, LATENTS, torch.tensor(100), "abc"),  # one of a batch's lengths
        Tokens(CODES[:0], LATENTS[:0], 0, "abc"),
        Tokens(CODES, LATENTS, 100, "abc", ("déjà", "見た"), LATENTS[:, :2], LATENTS, LATENTS[0]),
    ],
)
def test_saved_tokens_load_again(tmp_path, tokens):
    tokens.save(tmp_path / "tokens.safetensors")
    loaded = Tokens.load(str(tmp_path / "tokens.safetensors"))
    assert loaded.steps == tokens.steps
    for field in fields(Tokens):
        ours, theirs = getattr(tokens, field.name), getattr(loaded, field.name)
        assert torch.equal(ours, theirs) if isinstance(theirs, torch.Tensor) else ours == theirs


def test_the_file_is_plain_safetensors(tmp_path):
    Tokens(CODES, LATENTS, 100, "abc").save(tmp_path / "tokens.safetensors")
    assert load_file(tmp_path / "tokens.safetensors").keys() == {"codes", "latents"}


@pytest.mark.parametrize(
    ("codes", "latents", "message"),
    [
        (None, None, "codes, latents or both"),
        (CODES[0], None, r"\[steps, levels\]"),
        (CODES.float(), None, "int64"),
        (None, LATENTS[None], r"\[steps, width\]"),
        (CODES.numpy(), None, "tensors, not ndarray"),
        (None, LATENTS.numpy(), "tensors, not ndarray"),
        (CODES, LATENTS[:1], "2 steps and the latents 1"),
    ],
)
def test_malformed_tokens_are_refused(codes, latents, message):
    with pytest.raises(VocableError, match=message):
        Tokens(codes, latents, 100, "abc")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "Is a directory"),
        (lambda path: path.touch(), "damaged"),
        (lambda path: path.write_text("Not tokens at all."), "damaged"),
        (lambda path: save_file({"weight": LATENTS}, path), "not a token file"),
        (lambda path: save_file({"weight": LATENTS}, path, METADATA), "damaged"),
        (lambda path: save_file({"latents": LATENTS}, path, METADATA | {"num_samples": "many"}), "damaged"),
        (lambda path: save_file({"latents": LATENTS}, path, METADATA | {"format_version": "2"}), "version 2"),
    ],
)
def test_bad_files_are_named_with_the_cause(tmp_path, make, cause):
    make(tmp_path / "clip.safetensors")
    with pytest.raises(VocableError, match=rf"clip\.safetensors.*{cause}"):
        Tokens.load(tmp_path / "clip.safetensors")
