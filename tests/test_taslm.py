"""The `aligned` layout, and all that a TASLM does. The models are barely trained: these check no quality."""

import json
import math
import shutil
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from corpus import assert_same_weights, read_rows, train_taslm, write_manifest
from transformers import AutoModelForCausalLM

import vocable
from vocable import Audio, VocableError
from vocable.layers.packing import Packing
from vocable.lm.generation import Generation
from vocable.lm.heads.base import Targets
from vocable.lm.heads.gaussian import GaussianHead
from vocable.lm.layouts import Material, aligned, spoken_turn, teach
from vocable.lm.model import SpeechLM
from vocable.lm.parts import Compose
from vocable.lm.sequence import NO_TEXT, Marker, pack
from vocable.noise import Noise, keyed
from vocable.pipelines.config import load_config
from vocable.pretrained.backbone import Backbone
from vocable.pretrained.lora import add_lora
from vocable.text.bridge import Bridge
from vocable.text.prompts import Opening

HEADS = ("codes", "gaussian", "flow")
STEADY = {"train.save_every": 2, "train.decay_share": 0}


@pytest.fixture(scope="module")
def runs(word_store, chat_model, tmp_path_factory):
    root = tmp_path_factory.mktemp("taslm")
    for head in HEADS:
        train_taslm(word_store, chat_model, root / head, STEADY | {"head": head})
    return root


@pytest.fixture(scope="module", params=HEADS)
def model(request, runs):
    return vocable.load(runs / request.param, "cpu")


@pytest.fixture(scope="module")
def emb(runs):
    return vocable.load(runs / "gaussian", "cpu")


@pytest.fixture(scope="module")
def heard(word_store):
    return [example.tokens for example in vocable.Store(word_store)]


@pytest.fixture(scope="module")
def rows(spoken):
    return read_rows(spoken)


def dictate(model, monkeypatch, text):
    """Make one row at a time write `text` and end, again and again."""
    ids, written = [*model.vocabulary.exact_ids(text), model.vocabulary.end_id], []

    def logits(self, hidden):
        written.append(ids[len(written) % len(ids)])
        return 100.0 * (torch.arange(self.vocabulary_size) == written[-1])[None]

    monkeypatch.setattr(Backbone, "logits", logits)


def decoded(model, monkeypatch):
    """The tokens that reach the decoder from now on."""
    seen, decode = [], model.tokenizer.decode
    monkeypatch.setattr(model.tokenizer, "decode", lambda items: seen.extend(items) or decode(items))
    return seen


def material(model, tokens):
    return spoken_turn(Bridge(model.vocabulary, "en"), tokens.words, Opening([9]), model.lm.space.steps(tokens))


def test_the_delay_is_that_of_the_papers_table():
    a, b, c = steps = torch.tensor([[1.0], [2.0], [3.0]])
    sequence = teach("aligned", Material(0, [[11, 12], [21, 22], [31]], speech=steps, opening=[9], letters=[4, 5, 1]))
    heard = torch.cat(sequence.speech)
    assert sequence.text == [9, 11, 12, 21, 22, 31, 0]
    assert sequence.markers == [Marker.PLAIN, *[Marker.UNHEARD] * 2, *[Marker.ALIGNED] * 4]
    assert dict(zip(sequence.speech_at, heard, strict=True)) == {3: a, 4: a, 5: b, 6: c}
    assert sequence.text_targets == {0: 11, 1: 12, 2: 21, 3: 22, 4: 31, 5: NO_TEXT}
    assert {place: heard[index] for place, index in sequence.speech_targets.items()} == {2: a, 4: b, 5: c}


def test_only_a_real_answer_teaches_its_words_and_its_end():
    turn = Material(0, [[11]], speech=torch.ones(1, 1), opening=[7, 8], letters=[1])
    real, made_up = (teach("aligned", replace(turn, question=turn, labelled=each)) for each in (True, False))
    assert (list(real.text_targets.values()), set(made_up.text_targets.values())) == ([-1, -1, 11, 0], {NO_TEXT})


def test_the_latent_losses_are_the_papers():
    head = GaussianHead(load_config("taslm-emb").gaussian, 2, 2)
    head.load_state_dict(
        {"moments.weight": torch.eye(2), "moments.bias": torch.zeros(2), "log_variance": torch.tensor([4.0, 1]).log()}
    )

    class Fixed:
        def normal(self, width):
            return torch.tensor([[0.5, -1.0]])

    # The mean is (1, 0), the sample (2, -1) and the truth (0, 2).
    terms = head.loss(torch.tensor([[1.0, 0]]), Targets(torch.tensor([[0.0, 2]]), torch.tensor([0]), Fixed(), 0))
    kl = ((4 + 1 - 1 - math.log(4)) + (1 + 4 - 1 - 0)) / 2 / 2
    expected = {"regression": 0.5 * (4 + 9) / 2, "kl": 0.5 * kl, "flux": 0}
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected)


def test_the_token_models_losses_are_the_papers(emb, heard, chat_model):
    """Worked out with the text model as `transformers` runs it, from fusion to the four weighted terms."""
    config, tokens = load_config("taslm-token"), replace(heard[0], codes=heard[0].codes[:2], latents=None)
    lm = SpeechLM(config, Backbone.from_pretrained(chat_model, None), emb.tokenizer, heard)
    add_lora(lm.backbone.lm, config.lora)
    with torch.no_grad(), torch.random.fork_rng():
        for name, weight in lm.named_parameters():
            if "lora_B" in name or name in ("fusion.pad", "head.queries", "head.bias"):
                weight.normal_(std=0.1, generator=torch.Generator().manual_seed(0))
    terms = lm(
        pack([teach("aligned", Material(1, [[11, 12], [21]], speech=tokens.codes, opening=[9], letters=[3, 1]))]),
        [keyed(0)],
    )

    student, ids = AutoModelForCausalLM.from_pretrained(chat_model), torch.tensor([9, 11, 12, 21])
    teacher = student(ids[None]).logits[0].log_softmax(1)
    for name, layer in lm.backbone.lm.named_modules():
        if hasattr(layer, "base_layer"):
            student.get_submodule(name).weight.data += 2 * layer.lora_B.default.weight @ layer.lora_A.default.weight
    text, first = student.model.embed_tokens(ids), lm.adapter.weight @ lm.head.vectors(tokens.codes[:1])[0]
    gate = 1 / (1 + math.exp(4))
    fused = gate * torch.stack([lm.fusion.pad, lm.fusion.pad, first]) + (1 - gate) * text[1:]
    hidden = student.model(inputs_embeds=torch.cat([text[:1], fused])[None]).last_hidden_state[0]
    found, books = student.lm_head(hidden).log_softmax(1), lm.head.codebooks
    levels = [
        (hidden[2:] @ query @ book.T / book.square().sum(1).mean().sqrt() + bias).log_softmax(1)[[0, 1], codes]
        for query, book, bias, codes in zip(lm.head.queries, books, lm.head.bias, tokens.codes.T, strict=True)
    ]
    expected = {
        "text": 0.5 * 0.1 * torch.cat([-found[[0, 1, 2], ids[1:]], torch.zeros(1)]),
        "distillation": 0.5 * 0.9 * (teacher.exp() * (teacher - found)).sum(1),
        "codes": 0.5 * -torch.stack(levels).mean(0),
    }
    assert expected["distillation"].min() > 1e-3
    torch.testing.assert_close(terms, expected, atol=1e-5, rtol=1e-4)


def test_packed_equals_separate(model, heard):
    first, second, third = (material(model, tokens) for tokens in heard[:3])
    sequences = [teach("aligned", each) for each in (first, replace(second, question=third, opening=[1, 9]))]
    packed = model.lm(pack(sequences), [keyed(0), keyed(1)])
    separate = [model.lm(pack([sequence]), [keyed(number)]) for number, sequence in enumerate(sequences)]
    torch.testing.assert_close(packed, {name: torch.cat([terms[name] for terms in separate]) for name in packed})


def test_cached_equals_teacher_forced(model, heard):
    """Teach the model what it generated: one uncached pass must give the same ids and codes."""
    prompt, bridge = material(model, heard[0]), Bridge(model.vocabulary, "en")
    spaced = [model.vocabulary.exact_ids(word)[0] for word in (" the", " then")]
    letters = [model.vocabulary.exact_ids(letter)[0] for letter in "aeiost"]
    bans = torch.full((25, model.lm.backbone.vocabulary_size), -torch.inf)
    for step, allowed in enumerate([spaced, letters, letters, spaced, spaced] * 5):  # words of one id and of three
        bans[step, allowed] = 0
    generation = Generation(model.lm, None, banned := torch.empty(2, bans.shape[1]), 1)
    output, job = generation.add(aligned(replace(prompt, then=Compose(bridge, 24))), 9, 0.8)
    for own in bans:
        banned[:] = own
        generation.engine.advance(job)

    ids, words = iter(output.ids), []
    for text in output.words:
        words.append([])
        while model.vocabulary.exact_text(words[-1]) != text:
            words[-1].append(next(ids))
    steps = torch.cat([prompt.speech, model.lm.space.convert(torch.stack(output.steps))])
    words = prompt.words + words
    sequence = teach("aligned", replace(prompt, words=words, letters=[*map(bridge.letters, words)], speech=steps))
    with torch.no_grad():
        hidden = model.lm.hidden(pack([sequence]), Packing([len(sequence)], model.lm.device))
        best = (model.lm.backbone.logits(hidden[-26:-2]) + bans[:24]).argmax(1)
        noise, places = Noise([keyed(9)], [1], model.lm.device), list(sequence.speech_targets)[len(prompt.words) :]
        states = model.lm.for_head(hidden, pack([sequence]), torch.tensor(places))
        again = [model.lm.space.codes(model.lm.head.sample(state[None], noise, 0.8))[0] for state in states]
    assert len(places) > 2 and best.tolist() == output.ids
    torch.testing.assert_close(again, output.steps)


def test_batch_equals_alone_and_the_seed_alone_fixes_the_result(model, heard, rows):
    texts = [row["text"] for row in rows[:2]]
    for text, together in zip(texts, model.speak(texts, seed=3, temperature=10), strict=True):
        torch.manual_seed(len(text))
        torch.testing.assert_close(
            together.samples, model.speak(text, seed=3, temperature=10).samples, atol=1e-4, rtol=0
        )
    if model.config.head != "flow":  # which starts out by ignoring its noise
        assert not torch.equal(together.samples, model.speak(text, seed=4, temperature=10).samples)
    for tokens, together in zip(heard, model.answer(heard[:3], max_tokens=9), strict=False):
        alone = model.answer(tokens, max_tokens=9)
        assert (together.question, together.text, together.stop_reason) == (alone.question, alone.text, "length")
        torch.testing.assert_close(together.audio.samples, alone.audio.samples, atol=1e-4, rtol=0)


def test_resumed_equals_uninterrupted(runs, word_store, chat_model, tmp_path):
    for steps in (2, 4):
        train_taslm(word_store, chat_model, tmp_path, STEADY | {"train.steps": steps})
    assert_same_weights(tmp_path, runs / "gaussian", 0)


def test_a_model_travels_with_its_tokenizer_and_can_be_fine_tuned(runs, emb, word_store, chat_model, tmp_path):
    copy = shutil.copytree(runs / "gaussian", tmp_path / "copy")
    described = json.loads((copy / "model.json").read_text())
    described["settings"] |= {"tokenizer": "/gone/taste", "backbone": "/gone/backbone"}
    (copy / "model.json").write_text(json.dumps(described))
    assert torch.equal(vocable.load(copy, "cpu").speak("There.").samples, emb.speak("There.").samples)
    tuned = train_taslm(word_store, chat_model, tmp_path / "tuned", {"init": str(runs / "gaussian"), "train.lr": 0})
    assert tuned["valid_score"] == pytest.approx(
        read_rows(runs / "gaussian/metrics.jsonl")[-1]["valid_score"], abs=1e-4
    )


def test_an_answer_streams_from_its_first_phrase_and_equals_the_whole(emb, heard, monkeypatch):
    dictate(emb, monkeypatch, text := "It is there.\nThen the cat will sit, and rest")
    whole, seen = emb.answer(heard[0]), decoded(emb, monkeypatch)
    stream = emb.stream_answer(heard[0])
    first = next(stream)
    assert (first.text, [tokens.words for tokens in seen]) == ("It is there.", [("It", "is", "there.")])
    pieces = [first, *stream]
    assert (len(pieces), "".join(piece.text for piece in pieces), whole.text) == (3, text, text)
    assert pieces[-1].stop_reason == whole.stop_reason == "stop"
    streamed = torch.cat([piece.audio.samples for piece in pieces], 1)
    torch.testing.assert_close(streamed, whole.audio.samples, atol=1e-4, rtol=0)


def test_a_spoken_text_streams_as_the_whole(emb):
    text = "It is there. Then the cat will sit, and rest."
    chunks = [chunk.samples for chunk in emb.stream(text, seed=2)]
    assert len(chunks) == 3
    torch.testing.assert_close(torch.cat(chunks, 1), emb.speak(text, seed=2).samples, atol=1e-4, rtol=0)


def test_an_answer_is_in_the_stored_voice_or_the_given_one_and_never_the_askers(emb, heard, rows, monkeypatch):
    dictate(emb, monkeypatch, "It is 7 + 1")
    seen, asker = decoded(emb, monkeypatch), replace(heard[0], speaker=-heard[0].speaker)
    emb.answer(asker)
    emb.answer(asker, voice=rows[1]["audio"])
    assert any(torch.allclose(seen[0].speaker, tokens.speaker) for tokens in heard)
    torch.testing.assert_close(seen[1].speaker, heard[1].speaker, atol=1e-2, rtol=0)
    assert seen[0].words == ("It", "is", "7", "plus", "1")


def test_a_caller_sees_the_transcript_and_adds_to_the_prompt(emb, heard, monkeypatch):
    read, hidden = [], emb.lm.hidden
    monkeypatch.setattr(emb.lm, "hidden", lambda packed, *rest: read.append(packed) or hidden(packed, *rest))
    earlier = emb.answer(heard[1], max_tokens=1, history=None)
    read.clear()
    options = {"system": "Be brief.", "history": [("Hi?", "Hello."), earlier], "context": str.upper, "max_tokens": 1}
    asked = emb.answer(heard[0], **options).question
    turns = ["system\nBe brief.", "user\nHi?", "assistant\nHello.", f"user\n{earlier.question}"]
    turns += [f"assistant\n{earlier.text}", f"user\n{asked.upper()}\n\n{asked}"]
    expected = "".join(f"<|start|>{turn}<|end|>\n" for turn in turns) + "<|start|>assistant\n"
    assert emb.vocabulary.tokenizer.decode(read[0].inputs[2]) == expected
    assert len(read[0].speech.unique(dim=0)) > 1
    for bad, message in [({"history": ["Hi?"]}, "pairs"), ({"context": lambda _: 3}, "int"), ({"max_tokens": 0}, "0")]:
        with pytest.raises(VocableError, match=message):
            emb.answer(heard[0], **bad)


def test_a_base_model_answers_in_one_line(word_store, chat_model, heard, tmp_path, monkeypatch):
    train_taslm(word_store, chat_model, tmp_path, {"aligned.chat_template": False, "train.steps": 1})
    dictate(model := vocable.load(tmp_path, "cpu"), monkeypatch, " It is there.\n\nQ: And then?")
    assert model.answer(heard[0]).text == "It is there."


@pytest.mark.parametrize(("words", "text", "reason"), [(3, "the cat. Then the cat.", "stop"), (1, "a a a", "length")])
def test_a_continuation_ends_at_a_full_stop_after_its_length(emb, heard, monkeypatch, words, text, reason):
    dictate(emb, monkeypatch, f" {text} a a a")
    seen = decoded(emb, monkeypatch)
    more = emb.continue_speech(replace(heard[0], speaker=-heard[0].speaker), words=words)
    assert (more.prompt, more.text, more.stop_reason) == (" ".join(heard[0].words), text, reason)
    assert torch.equal(seen[0].speaker, -heard[0].speaker) and (seen[-1].codes >= 0).all()


def test_a_score_has_the_text_and_the_speech_apart(model, heard):
    tokens, size = heard[0], model.tokenizer.spec.codebook_size
    last_changed = replace(tokens, codes=torch.cat([tokens.codes[:-1], (tokens.codes[-1:] + 1) % size]))
    own, other = model.score(tokens), model.score(last_changed)
    assert own.text == other.text < 0 and own.speech != other.speech
    with pytest.raises(VocableError, match="other words"):
        model.score(tokens, "Then there.")


def test_an_edit_takes_its_new_codes_from_the_words_before(emb, rows, monkeypatch):
    row, seen, decode = rows[2], [], emb.tokenizer.decode_timed
    words = row["text"].split()
    monkeypatch.setattr(
        emb.tokenizer, "decode_timed", lambda tokens, *rest: seen.append(tokens) or decode(tokens, *rest)
    )
    asked = {"to": " ".join([*words[:2], "there", "then", *words[3:]]), "resynthesize": True, "seed": 5}
    edited = vocable.edit(emb, row["audio"], row["text"], **asked)
    vocable.edit(emb.tokenizer, row["audio"], row["text"], **asked)
    codes = emb.tokenizer.encode(row["audio"], row["text"]).codes
    (expected,) = emb.deliveries([[*words[:2], "there", "then"]], [[*codes[:2], None, None]], 5)
    assert edited.spans[0]["new"] == "there then" and expected.any() and not seen[1].latents[2:4].any()
    torch.testing.assert_close(seen[0].latents, seen[1].latents.index_copy(0, torch.tensor([2, 3]), expected))
    monkeypatch.setattr(emb.lm.backbone, "max_positions", 4)
    with pytest.raises(VocableError, match="Change fewer words"):
        emb.deliveries([["there"] * 5], [[None] * 5])


def test_silence_and_noise_get_no_answer(emb):
    noise = np.random.default_rng(0).normal(0, 0.1, 32000)
    for samples in (np.zeros(32000), noise, noise * (np.arange(32000) % 8000 < 2000)):
        with pytest.raises(VocableError, match="only silence or noise"):
            emb.answer(Audio(samples, 16000))
    with pytest.raises(VocableError, match="only silence or noise"):
        emb.speak("There.", voice=Audio(noise, 16000))


def test_evaluation_scores_text_speech_and_cascade_apart(emb, rows, tmp_path, monkeypatch):
    dictate(emb, monkeypatch, "It is 8.")
    Audio(np.zeros(8000), 16000).save(tmp_path / "silent.wav")
    questions = [{"audio": rows[0]["audio"], "answer": ["seven", "eight"]}, {"audio": "silent.wav", "answer": 8}]
    manifest = write_manifest(tmp_path / "m.jsonl", questions)
    result = vocable.evaluate(emb, manifest, "qa", tmp_path / "out", judge="openai/whisper-tiny")
    names = ("text_accuracy", "speech_accuracy", "cascade_accuracy", "text_over_cascade", "speech_over_text", "refused")
    assert [result[name] for name in names] == [0.5, 0, 0.5, 1, 0, 1]
    assert result["text_accuracy_interval"] == [0, 1]
    assert read_rows(tmp_path / "out/utterances.jsonl")[0]["cascade"] == "It is 8."


def test_the_cascade_is_the_untouched_text_model(emb, heard, chat_model):
    tokenizer, messages = emb.vocabulary.tokenizer, [{"role": "user", "content": " ".join(heard[0].words)}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    banned = [*emb.vocabulary.control_ids, *range(len(tokenizer), len(tokenizer) + 3)]
    ids = AutoModelForCausalLM.from_pretrained(chat_model).generate(**inputs, max_new_tokens=6, suppress_tokens=banned)
    assert emb.cascade().written_answers(heard[:1], 6) == [tokenizer.decode(ids[0, -6:]).strip()]


def test_from_the_command_line(cli, runs, emb, rows, monkeypatch):
    def result(command, *arguments):
        status, out, errors = cli(command, runs / "gaussian", rows[1]["audio"], *arguments, "--json")
        assert not status, errors
        return json.loads(out)

    assert result("score", "--text", rows[1]["text"])["text_score"] < 0
    assert result("edit", "--text", rows[1]["text"], "--to", f"Then {rows[1]['text']}", "--out", "e.wav")["spans"]
    dictate(emb, monkeypatch, "It is there.")
    answer = result("answer", "--out", "a.wav")
    assert (answer["text"], answer["seconds"]) == ("It is there.", pytest.approx(Audio.load("a.wav").seconds))
    with patch.object(type(emb.tokenizer), "decode", None):  # Without --out, nothing is spoken.
        assert result("answer")["text"] == answer["text"]
    assert result("continue", "--out", "c.wav", "--words", 2, "--with-prompt")["text"] == "It is there."


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokenizer": "waveform"}, "needs words"),
        ({"layouts.tts": 1}, "Set one of them to 0"),
        ({"layouts": {"aligned": 0, "tts": 1}}, "taslm preset"),
        ({"tune": "full"}, "Distillation needs"),
        ({"text.kind": "letters"}, "text.kind=backbone"),
    ],
)
def test_settings_that_cannot_make_a_taslm_are_refused(word_store, chat_model, tmp_path, settings, message):
    with pytest.raises(VocableError, match=message):
        train_taslm(word_store, chat_model, tmp_path, settings)
