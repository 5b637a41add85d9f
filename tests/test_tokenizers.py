import json
from dataclasses import asdict, replace
from fractions import Fraction
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch.nn.utils.rnn import pad_sequence

from vocable.audio import Audio, save_pieces
from vocable.errors import VocableError
from vocable.tokenizers import TokenizerSpec, load_tokenizer

# Names of fixtures. A tokenizer listed here inherits every test that takes `tokenizer`.
TOKENIZERS = ["mimi", "past", "causal_past", "trained_past", "streaming_past", "holitok", "trained_holitok"]
TOKENIZERS += ["encodec"]


@pytest.fixture(scope="module")
def tokenizer(tokenizer_name, request):
    known = tokenizer_name in TOKENIZERS
    return request.getfixturevalue(tokenizer_name) if known else load_tokenizer(tokenizer_name, "cpu")


@pytest.fixture(scope="module")
def streaming(tokenizer):
    if not tokenizer.spec.streams:
        pytest.skip("this tokenizer does not stream")


@pytest.fixture(scope="module")
def quantised(tokenizer):
    if not tokenizer.spec.levels:
        pytest.skip("this tokenizer has no codes")


@pytest.fixture(scope="module")
def clip(tokenizer):
    return hum(tokenizer, 7.3)


@pytest.fixture(scope="module")
def tokens(tokenizer, clip):
    return tokenizer.encode(clip)


def hum(tokenizer, steps):
    """A rising buzz in noise, `steps` frames long."""
    rate = tokenizer.spec.sample_rate
    time = torch.arange(round(steps * tokenizer.spec.hop)) / rate
    noise = torch.randn(len(time), generator=torch.Generator().manual_seed(len(time)))
    return Audio(0.2 * ((100 + 60 * time) * time).frac() - 0.1 + 0.02 * noise, rate)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_tokens_follow_the_spec(tokenizer, clip, tokens):
    spec = tokenizer.spec
    assert TokenizerSpec(**json.loads(json.dumps(asdict(spec)))) == spec
    assert tokens.latents.shape == (8 + spec.tail, spec.width)
    assert (tokens.deviation is not None, tokens.codes is not None) == (spec.samples, spec.levels > 0)
    assert (tokens.num_samples, tokens.fingerprint) == (clip.samples.shape[1], tokenizer.fingerprint)
    if spec.levels:
        assert tokens.codes.shape == (8, spec.levels)
        assert_close(tokenizer.dequantize(tokens.codes), tokens.latents)


@pytest.mark.parametrize("samples", [torch.ones(1), torch.zeros(2, 3000)], ids=["one sample", "stereo silence"])
def test_decoding_restores_the_length(tokenizer, tmp_path, samples):
    Audio(samples, 44100).save(tmp_path / "clip.wav")
    audio = tokenizer.decode(tokenizer.encode(tmp_path / "clip.wav"))
    assert audio.samples.shape == (1, len(Audio(samples, 44100).mono(tokenizer.spec.sample_rate)))


def test_batch_equals_alone(tokenizer):
    clips = [hum(tokenizer, steps) for steps in (4, 0.4, 5.2, 4.5)]
    batch = tokenizer.encode(clips)
    for clip, tokens, audio in zip(clips, batch, tokenizer.decode(batch), strict=True):
        assert_close(tokens.values, tokenizer.encode(clip).values)
        assert_close(audio.samples, tokenizer.decode(tokens).samples)
    assert tokenizer.encode([]) == tokenizer.decode([]) == []


def test_padding_is_ignored(tokenizer, clip, tokens):
    short = hum(tokenizer, 2.5)
    waves = [clip.samples[0], short.samples[0]]
    lengths = torch.tensor([len(wave) for wave in waves])
    codes, latents, steps = tokenizer(pad_sequence(waves, batch_first=True, padding_value=torch.nan), lengths)
    assert (steps - tokenizer.spec.tail).tolist() == [8, 3]
    expected = pad_sequence([tokens.values, tokenizer.encode(short).values], batch_first=True)
    assert_close(latents if codes is None else codes, expected)
    latents[1, steps[1] :] = torch.nan
    wave = tokenizer.decode_padded(latents, steps)
    assert_close(wave[1, : lengths[1]], tokenizer.decode(tokenizer.encode(short)).samples[0])
    assert not wave[1, steps[1] * tokenizer.spec.hop :].any()


@pytest.mark.parametrize("chunk_steps", [0.37, 1, 3.1])
def test_stream_equals_whole(tokenizer, streaming, clip, tokens, chunk_steps):
    encoder, decoder = tokenizer.encoder_stream(), tokenizer.decoder_stream()
    chunks = clip.samples[0].split(round(chunk_steps * tokenizer.spec.hop))
    parts = [encoder.push(torch.zeros(0)), *map(encoder.push, chunks), encoder.finish()]
    assert_close(torch.cat([part.values for part in parts]), tokens.values)
    pieces = [*map(decoder.push, parts), decoder.finish()]
    assert_close(torch.cat([piece.samples for piece in pieces], dim=1), tokenizer.decode(tokens).samples)
    with pytest.raises(VocableError, match="finished"):
        encoder.push(chunks[0])


@pytest.mark.parametrize("steps", [6, 7.3])
def test_decoding_in_pieces_equals_the_whole(tokenizer, monkeypatch, tmp_path, steps):
    monkeypatch.setattr(
        "vocable.tokenizers.base._PIECE_SECONDS", Fraction(3 * tokenizer.hop, tokenizer.spec.sample_rate)
    )
    tokens = tokenizer.encode(hum(tokenizer, steps))
    pieces, whole = list(tokenizer.decode_pieces(tokens)), tokenizer.decode(tokens)
    assert (len(pieces) > 2) == tokenizer.spec.streams
    assert_close(torch.cat([piece.samples for piece in pieces], 1), whole.samples)
    assert save_pieces(pieces, tmp_path / "a.wav", whole.sample_rate) == whole.seconds


def test_streams_share_no_state(tokenizer, streaming, tokens):
    first, second = tokenizer.decoder_stream(), tokenizer.decoder_stream()
    assert torch.equal(first.push(tokens).samples, second.push(tokens).samples)


@pytest.mark.parametrize("levels", [1, 3])
def test_leading_levels_decode_like_their_latents(tokenizer, quantised, tokens, levels):
    codes = tokens.codes[:, :levels]
    from_latents = tokenizer.decode(replace(tokens, codes=None, latents=tokenizer.dequantize(codes)))
    assert_close(tokenizer.decode(replace(tokens, codes=codes)).samples, from_latents.samples)


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_quantizing_takes_any_leading_shape(tokenizer, quantised, shape):
    codes = tokenizer.quantize(torch.zeros(*shape, tokenizer.spec.width))
    assert codes.shape == (*shape, tokenizer.spec.levels)
    assert tokenizer.dequantize(codes).shape == (*shape, tokenizer.spec.width)


def test_gradients_reach_the_wave(tokenizer):
    wave = hum(tokenizer, 2).samples.requires_grad_()
    latents = tokenizer(wave).latents
    decoded = tokenizer.decode_padded(latents)
    decoded.square().sum().backward()
    assert wave.grad.isfinite().all() and wave.grad.any()
    # Without gradients, faster kernels run.
    assert_close(tokenizer.decode_padded(latents.detach()), decoded.detach())


def test_a_parent_cannot_change_the_codes(tokenizer, clip, tokens):
    torch.nn.ModuleList([tokenizer]).train().to(torch.bfloat16)
    assert not any(module.training for module in tokenizer.modules())
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        encoded = tokenizer(clip.samples)
        codes = tokenizer.spec.levels and tokenizer.quantize(tokens.latents)
    assert torch.equal(encoded.latents[0], tokens.latents)
    if tokenizer.spec.levels:
        assert torch.equal(encoded.codes[0], tokens.codes) and torch.equal(codes, tokenizer.quantize(tokens.latents))


def test_encoding_in_bf16_is_asked_for_apart_and_stays_near(tokenizer, clip, tokens):
    rough = load_tokenizer(tokenizer.name, "cpu", encoder_precision="bf16")
    assert next(rough.encoder.parameters()).dtype == torch.bfloat16
    found = rough.encode(clip)
    assert found.latents.dtype == torch.float32
    if tokenizer.spec.levels:
        assert (found.codes[:, 0] == tokens.codes[:, 0]).float().mean() > 0.6
    else:
        assert 0 < (found.latents - tokens.latents).norm() < 0.05 * tokens.latents.norm()
    assert torch.equal(rough.decode(tokens).samples, tokenizer.decode(tokens).samples)


def test_bf16_changes_only_the_audio_and_loading_draws_no_random_numbers(tokenizer, clip, tokens):
    random_state = torch.get_rng_state()
    half = load_tokenizer(tokenizer.name, "cpu", "bf16")
    assert torch.equal(half.encode(clip).values, tokens.values)
    exact = tokenizer.decode(tokens).samples
    assert 0 < (half.decode(tokens).samples - exact).norm() < 0.05 * exact.norm()
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tokens: {"fingerprint": "other"}, "another tokenizer"),
        (lambda tokens: {"codes": tokens.codes + 100_000}, "from 0 to"),
        (lambda tokens: {"codes": -1 - tokens.codes}, "from 0 to"),
        (lambda tokens: {"codes": tokens.codes.repeat(1, 2)}, "levels"),
        (lambda tokens: {"codes": tokens.codes[:, :0]}, "levels"),
        (lambda tokens: {"codes": None, "latents": tokens.latents[:, 1:]}, "wide"),
        (lambda tokens: {"codes": None, "latents": tokens.latents * torch.nan}, "NaN"),
        (lambda tokens: {"num_samples": 10**9}, "num_samples"),
    ],
)
def test_bad_tokens_are_refused(tokenizer, tokens, change, message):
    if message in ("from 0 to", "levels") and not tokenizer.spec.levels:
        pytest.skip("this tokenizer has no codes")
    for decode in [tokenizer.decode] + ([tokenizer.decoder_stream().push] if tokenizer.spec.streams else []):
        with pytest.raises(VocableError, match=message):
            decode(replace(tokens, **change(tokens)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tokenizer, clip: tokenizer.encode([clip, "missing.wav"]), "missing.wav"),
        (lambda tokenizer, clip: tokenizer.encode([clip, clip], ["one"]), "2 clips and 1 transcripts"),
        (lambda tokenizer, clip: tokenizer.decode("tokens.safetensors"), "Tokens.load"),
        (lambda tokenizer, clip: tokenizer(clip.samples[0]), r"\[batch, time\]"),
        (lambda tokenizer, clip: tokenizer(clip.samples, torch.tensor([10**9])), "lengths"),
    ],
)
def test_bad_arguments_are_refused(tokenizer, clip, call, message):
    with pytest.raises(VocableError, match=message):
        call(tokenizer, clip)


def test_a_stream_refuses_bad_samples(tokenizer, streaming, clip):
    for samples, message in [(clip.samples, "mono"), (clip.samples[0] * torch.nan, "NaN")]:
        with pytest.raises(VocableError, match=message):
            tokenizer.encoder_stream().push(samples)


def test_rows_may_be_empty(tokenizer, clip, tokens):
    codes, latents, steps = tokenizer(clip.samples.expand(2, -1), torch.tensor([0, clip.samples.shape[1]]))
    assert_close(latents if codes is None else codes, torch.stack([torch.zeros_like(tokens.values), tokens.values]))
    assert tokenizer.decode_padded(latents, steps).any(1).tolist() == [False, True]
    assert tokenizer.decode_padded(tokenizer(torch.zeros(2, 0)).latents).shape == (2, 0)


def test_unknown_names_are_refused(tmp_path):
    with pytest.raises(VocableError, match="Did you mean 'mimi'"):
        load_tokenizer("Mimmi")
    with pytest.raises(VocableError, match="precision"):
        load_tokenizer("mimi", precision="fp8")
    with pytest.raises(VocableError, match="no tokenizer folder"):
        load_tokenizer(tmp_path / "missing")
    with pytest.raises(VocableError, match=r"no config\.json"):
        load_tokenizer(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    with pytest.raises(VocableError, match="not a speech tokenizer"):
        load_tokenizer(tmp_path)
    with pytest.raises(VocableError, match="Give its folder"):
        load_tokenizer(tmp_path / "config.json")


@pytest.fixture(scope="module")
def recording(speech, mimi):
    """Speech that outlasts Mimi's attention window of 10 s, and its tokens."""
    paths = sorted((speech / "arctic_slt" / "audio").iterdir())[:5]
    wave = torch.cat([Audio.load(path).mono(24000) for path in paths])[: 140 * 1920]
    return wave, mimi.encode(Audio(wave, 24000))


def test_mimi_matches_transformers(mimi, recording):
    from transformers import MimiModel

    wave, tokens = recording
    reference = MimiModel.from_pretrained("kyutai/mimi").requires_grad_(False)
    codes = reference.encode(wave[None, None], num_quantizers=8).audio_codes
    assert torch.equal(tokens.codes, codes[0].T)
    assert_close(mimi.decode(tokens).samples, reference.decode(codes).audio_values[0])


@pytest.mark.parametrize(("noise", "share"), [(0, 0.92), (0.3, 0.75)])
def test_mimi_finds_the_codes_of_its_latents(mimi, recording, noise, share):
    _, tokens = recording
    deviation = tokens.latents.std()
    error = noise * deviation * torch.randn(tokens.latents.shape, generator=torch.Generator().manual_seed(0))
    codes = mimi.quantize(tokens.latents + error)
    assert (codes == tokens.codes).float().mean() > share
    assert (mimi.dequantize(codes) - tokens.latents).std() < 0.12 * deviation


@pytest.fixture
def small_mimi(tmp_path):
    """The folder of a small, random Mimi with a short window, as `transformers` saves it, and that model."""
    from transformers import MimiConfig, MimiModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "upsample_groups": 32, "codebook_dim": 16, "vector_quantization_hidden_dimension": 16}
    config = MimiConfig(
        **sizes,
        num_filters=4,
        intermediate_size=64,
        num_hidden_layers=2,
        sliding_window=5,
        layer_scale_initial_scale=1.0,
    )
    model = MimiModel(config).eval().requires_grad_(False)
    for name, buffer in model.named_buffers():
        if name.endswith("embed_sum"):
            buffer.normal_()
    model.save_pretrained(tmp_path / "small")
    return tmp_path / "small", model


def test_a_mimi_folder_streams_past_its_window(small_mimi, monkeypatch):
    folder, reference = small_mimi
    monkeypatch.chdir(folder.parent)
    small = load_tokenizer("small", "cpu")
    assert small.name == str(folder.resolve())
    wave = hum(small, 12).samples
    encoder, decoder = small.encoder_stream(), small.decoder_stream()
    parts = [encoder.push(frame) for frame in wave[0].split(1920)]
    codes = reference.encode(wave[None], num_quantizers=8).audio_codes
    assert torch.equal(torch.cat([part.codes for part in parts]), codes[0].T)
    decoded, expected = torch.cat([decoder.push(part).samples for part in parts], 1), reference.decode(codes)[0][0]
    assert_close(decoded / expected.std(), expected / expected.std())


def test_the_fingerprint_follows_weights_and_settings(small_mimi):
    folder, _ = small_mimi
    fingerprints = {load_tokenizer(folder).fingerprint}
    edit_config(folder, sliding_window=6)
    fingerprints.add(load_tokenizer(folder).fingerprint)
    edit_weights(folder, lambda weights: weights["upsample.conv.weight"][0].add_(1e-3))
    fingerprints.add(load_tokenizer(folder).fingerprint)
    assert len(fingerprints) == 3


def test_the_fingerprint_is_the_same_in_a_copy_and_in_every_release(mimi, tmp_path):
    for name in "config.json", "model.safetensors":
        (tmp_path / name).symlink_to(Path(hf_hub_download("kyutai/mimi", name)))
    assert load_tokenizer(tmp_path).fingerprint == mimi.fingerprint == "2d1a330aa2803373"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_config(folder, use_causal_conv=False), "use_causal_conv"),
        (lambda folder: edit_config(folder, intermediate_size=128), "shapes differ"),
        (lambda folder: edit_config(folder, num_hidden_layers=1), "left over"),
        (lambda folder: edit_weights(folder, lambda weights: weights.pop("upsample.conv.weight")), "missing"),
        (lambda folder: (folder / "model.safetensors").write_text("Cut short."), "Cannot read the weights"),
    ],
)
def test_a_damaged_mimi_folder_is_refused(small_mimi, damage, message):
    folder, _ = small_mimi
    damage(folder)
    with pytest.raises(VocableError, match=message):
        load_tokenizer(folder)


def edit_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def edit_weights(folder, edit):
    weights = {key: tensor.clone() for key, tensor in load_file(folder / "model.safetensors").items()}
    edit(weights)
    save_file(weights, folder / "model.safetensors")
