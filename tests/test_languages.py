"""Other scripts from end to end: manifest, training, speech, transcript and score."""

import pytest
from corpus import hum, make_corpus, read_rows, train_micro

import vocable
from vocable import VocableError

RUSSIAN = ("да", "ёж", "чай", "7")
CHINESE = ("山", "水", "火", "人")


@pytest.mark.parametrize(
    ("language", "words", "separator", "kind", "rate"),
    [("ru", RUSSIAN, " ", "phones", "wer"), ("zh", CHINESE, "", "letters", "cer")],
)
def test_a_model_learns_another_script(language, words, separator, kind, rate, tmp_path):
    manifest = make_corpus(tmp_path, words, clips=8, longest=2, separator=separator)
    settings = {"language": language, "text.kind": kind, "layouts.asr": 2, "speech.noise": 0.1, "speech.dropout": 0}
    train_micro(manifest, tmp_path / "run", settings | {"train.steps": 150, "data.valid_share": 0})
    model = vocable.load(tmp_path / "run", "cpu")

    row = max(read_rows(manifest), key=lambda row: len(row["words"]))
    assert model.transcribe(tmp_path / row["audio"]) == row["text"]
    assert vocable.evaluate(model, manifest, "asr")[rate] == 0
    assert model.speak(words[3] + separator + words[1]).seconds == pytest.approx(hum([3, 1])[0].seconds, abs=0.25)
    with pytest.raises(VocableError, match=f"trained on {language}, not en"):
        model.speak("red", language="en")

    (tmp_path / "test").mkdir()
    test = make_corpus(tmp_path / "test", words, clips=1, longest=1, separator=separator)
    result = vocable.evaluate(model, test, out=tmp_path / "scores")
    assert result.keys() & {"wer", "cer"} == {rate}
    assert (tmp_path / "scores" / read_rows(tmp_path / "scores" / "utterances.jsonl")[0]["audio"]).is_file()


def test_prepare_picks_an_aligner_by_language(tmp_path, mimi):
    manifest = make_corpus(tmp_path, RUSSIAN, clips=1, timed=False)
    with pytest.raises(VocableError, match="--aligner"):
        vocable.prepare(manifest, mimi, tmp_path / "store", language="ru", aligner="facebook/wav2vec2-base-960h")
    (example,) = vocable.prepare(manifest, mimi, tmp_path / "store", language="ru")
    assert example.language == "ru"
    assert example.tokens.word_times.shape == (len(example.text.split()), 2)


def test_a_store_is_not_trained_as_another_language(store, tmp_path):
    with pytest.raises(VocableError, match="prepared as en, not de"):
        train_micro(store.folder, tmp_path, {"language": "de"})


def test_validation_and_scoring_follow_the_language_of_the_training_store(mimi, store, tmp_path):
    words = ("eins", "grün")
    german = vocable.prepare(make_corpus(tmp_path, words, clips=2), mimi, tmp_path / "store", language="de")
    valid = make_corpus(tmp_path, words, clips=1, seed=1)
    train_micro(german.folder, tmp_path / "run", {"layouts.asr": 1}, valid=valid)
    assert vocable.Store(tmp_path / "run" / "valid-store")[0].language == "de"
    with pytest.raises(VocableError, match="trained on de, not en"):
        vocable.evaluate(tmp_path / "run", store.folder, "asr")
    with pytest.raises(VocableError, match="prepared as de, not fr"):
        vocable.evaluate(tmp_path / "run", german.folder, "asr", language="fr")
