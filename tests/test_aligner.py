import json
from itertools import pairwise

import numpy as np
import pytest
import torch
from transformers import Qwen2Config, Wav2Vec2Config, Wav2Vec2CTCTokenizer, Wav2Vec2FeatureExtractor, Wav2Vec2ForCTC

from vocable.audio import Audio
from vocable.errors import VocableError
from vocable.pretrained.aligner import load_aligner
from vocable.text import split_words, time_words


def noise(seconds):
    return Audio(0.1 * torch.randn(round(seconds * 16000), generator=torch.Generator().manual_seed(0)), 16000)


def check_spans(aligner, audio, text):
    words = split_words(text, aligner.language)
    spans = aligner.align(audio, words)
    assert len(spans) == len(words) and all(start < end for start, end in spans)
    assert all(first <= second for first, second in pairwise([0, *np.ravel(spans), audio.seconds]))
    return spans


@pytest.fixture(scope="module")
def ctc():
    return load_aligner("en", device="cpu")


@pytest.fixture(scope="module")
def whisper():
    return load_aligner("en", "openai/whisper-base", "cpu")


@pytest.fixture(scope="module")
def russian_ctc(tmp_path_factory):
    """The folder of a tiny CTC model for Cyrillic, with random weights."""
    folder = tmp_path_factory.mktemp("ctc")
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *"абвгдежзийклмнопрстуфхцчшщъыьэюя"]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    Wav2Vec2FeatureExtractor().save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        Wav2Vec2ForCTC(Wav2Vec2Config(vocab_size=len(tokens), conv_dim=[8] * 7, **sizes)).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(("kind", "tolerance"), [("ctc", 0.04), ("whisper", 0.07)])
def test_times_agree_with_the_corpus(request, speech, kind, tolerance):
    folder = speech / "arctic_slt"
    row = json.loads((folder / "test.jsonl").read_text().splitlines()[0])
    spans = check_spans(request.getfixturevalue(kind), Audio.load(folder / row["audio"]), row["text"])
    assert np.abs(np.array(spans) - time_words(split_words(row["text"], "en"), row["words"], "en")).mean() < tolerance


def test_numbers_signs_and_accents_get_their_time(ctc):
    check_spans(ctc, noise(2), "“Søren’s café” + 21 & co.")
    check_spans(ctc, noise(0.14), "six")
    check_spans(ctc, Audio(torch.zeros(2, 2000), 8000), "a b c d")
    assert ctc.align(noise(1), []) == []


@pytest.mark.parametrize(("language", "text"), [("zh", "你好，世界。"), ("hi", "नमस्ते <|endoftext|> दुनिया")])
def test_other_languages_go_to_whisper(language, text):
    aligner = load_aligner(language, device="cpu")
    assert aligner.name == "openai/whisper-base"
    check_spans(aligner, noise(2), text)


def test_any_ctc_folder_aligns_long_clips_quietly_and_leaves_the_random_state(russian_ctc, capfd):
    state = torch.get_rng_state()
    check_spans(load_aligner("ru", russian_ctc, "cpu"), noise(35), "Ещё 2 чая, пожалуйста!")
    assert torch.equal(torch.get_rng_state(), state)
    assert capfd.readouterr() == ("", "")


def test_what_cannot_be_aligned_is_refused(ctc, whisper):
    with pytest.raises(VocableError, match=r"no letter 'п'.*--aligner"):
        ctc.align(noise(1), ["привет"])
    with pytest.raises(VocableError, match=r"takes 30 s.*--aligner"):
        whisper.align(noise(31), ["hello"])
    with pytest.raises(VocableError, match=r"too long for the aligner.*--aligner"):
        whisper.align(noise(20), ["hello"] * 500)
    for aligner in [ctc, whisper]:
        for seconds in [0.001, 0.2]:
            with pytest.raises(VocableError, match=r"text is too long.*`words`"):
                aligner.align(noise(seconds), ["hello"] * 20)


def test_unsuitable_models_are_refused(tmp_path):
    for language, name in [("de", "facebook/wav2vec2-base-960h"), ("zu", None)]:
        with pytest.raises(VocableError, match=rf"does not know the language '{language}'.*data\.aligner="):
            load_aligner(language, name, "cpu")
    with pytest.raises(VocableError, match="Cannot load the aligner"):
        load_aligner("en", str(tmp_path))
    Qwen2Config().save_pretrained(tmp_path)
    with pytest.raises(VocableError, match="neither a CTC model nor Whisper"):
        load_aligner("en", str(tmp_path))
