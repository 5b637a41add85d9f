"""Questions and answers, continuation and scores where steps are frames, and how answers are judged."""

import numpy as np
import pytest
import torch
from corpus import ENGLISH, hum, read_rows, write_manifest

import vocable
from vocable import Audio, VocableError
from vocable.metrics.answers import contains_answer
from vocable.metrics.bootstrap import ratio_interval
from vocable.metrics.voicing import holds_speech

QA = {"layouts": {"interleaved": 0, "qa": 1}, "data.valid_share": 0}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Each word is answered by the next. The first two answers are recorded."""
    folder, rows = tmp_path_factory.mktemp("pairs"), []
    for number, word in enumerate(ENGLISH):
        audio, (span,) = hum([number + 1])
        audio.save(folder / f"{number}.wav")
        rows.append({"audio": f"{number}.wav", "question": word, "words": [[*span, word]], "speaker": number % 2})
    for number, row in enumerate(rows):
        following = rows[(number + 1) % len(rows)]
        row["answer"] = following["question"]
        row |= {"answer_audio": following["audio"], "answer_words": following["words"]} if number < 2 else {}
    return write_manifest(folder / "pairs.jsonl", rows)


@pytest.fixture(scope="module")
def model(pairs, train_toy, tmp_path_factory):
    settings = QA | {"train.steps": 150, "speech": {"noise": 0, "dropout": 0}, "train.log_every": 150}
    train_toy(folder := tmp_path_factory.mktemp("run"), settings, data=pairs)
    return vocable.load(folder, "cpu")


def test_a_store_keeps_each_answer_beside_its_question(pairs, toy_store, tmp_path):
    store = vocable.prepare(pairs, toy_store.index.tokenizer, tmp_path, copies=1, device="cpu")
    first, second, third, _ = (store[row] for row in store.originals)
    assert (first.answer.texts, first.answer.tokens.words, third.answer.tokens) == (["café"], ("café",), None)
    assert torch.equal(first.answer.tokens.codes, second.tokens.codes)
    assert torch.equal(store[1].answer.tokens.codes, second.tokens.codes)
    assert (first.tokens.steps, first.seconds, store.seconds[0]) == pytest.approx((4, 0.32, 0.72))


def test_an_answer_that_is_not_aloud_has_the_same_text_and_no_audio(model):
    spoken, written = (model.answer(hum([1])[0], aloud=aloud) for aloud in (True, False))
    assert spoken.audio.seconds and (written.text, written.audio) == (spoken.text, None)


def test_a_model_learns_to_answer_and_is_scored_from_audio(model, pairs, tmp_path):
    result = vocable.evaluate(model, pairs, out=tmp_path, judge="none")
    assert (result["task"], result["text_accuracy"], result["refused"]) == ("qa", 1, 0)
    assert [row["text"] for row in read_rows(tmp_path / "utterances.jsonl")] == [*ENGLISH[1:], ENGLISH[0]]
    assert "cascade_accuracy" not in result and not model.corpus.takes_voice


def test_an_answer_is_the_same_streamed_alone_and_in_a_batch(model):
    clips = [hum([1])[0], hum([2])[0]]
    whole, pieces = model.answer(clips, seed=1)[1], list(model.stream_answer(clips[1], seed=1))
    assert (whole.question, whole.text, "".join(piece.text for piece in pieces)) == (None, "red", "red")
    streamed = torch.cat([piece.audio.samples for piece in pieces], 1)
    torch.testing.assert_close(streamed, whole.audio.samples, atol=1e-4, rtol=0)
    assert whole.audio.seconds == pytest.approx(hum([3])[0].seconds, abs=0.17)


def test_what_a_model_of_frames_cannot_do_is_refused(model, run):
    clip = hum([1])[0]
    for work, message in [
        (lambda: model.answer(clip, system="Be brief."), "Only a TASLM"),
        (lambda: model.answer(Audio(np.zeros(8000), 16000)), "only silence or noise"),
        (lambda: model.continue_speech(clip), r"layouts\.speech=1"),
        (lambda: model.score(clip), r"layouts\.speech=1"),
        (lambda: vocable.load(run).answer(clip), r"layouts\.qa=1"),
    ]:
        with pytest.raises(VocableError, match=message):
            work()


def test_written_answers_are_spoken_only_if_another_layout_taught_speech(pairs, manifest, train_toy, cli, tmp_path):
    written = write_manifest(pairs.with_name("written.jsonl"), read_rows(pairs)[2:])
    train_toy(tmp_path / "writes", QA | {"layouts": {"qa": 1, "interleaved": 1}}, data=written)
    writes = vocable.load(tmp_path / "writes")
    assert writes.tasks == ["qa"] and writes.answer(pairs.parent / "2.wav", max_tokens=3).audio is None
    with pytest.raises(VocableError, match="none of its data"):
        writes.speak("red")
    assert "Leave out --out" in cli("answer", "writes", pairs.parent / "2.wav", "--out", "a.wav")[2]

    settings = {"layouts": {"qa": 1, "asr": 1}, "train.steps": 40, "train.log_every": 40}
    train_toy(tmp_path / "speaks", settings, data=[written, manifest])
    answer = vocable.load(tmp_path / "speaks").answer(pairs.parent / "2.wav", hum([2])[0], max_tokens=3)
    assert answer.question is not None and answer.audio.seconds > 0


def test_a_run_without_qa_ignores_answers(pairs, train_toy, tmp_path):
    train_toy(tmp_path, {"max_seconds": 0.6, "data.valid_share": 0}, data=pairs)
    assert not any(example.answer for example in vocable.Store(tmp_path / "train-store"))


def test_rows_that_cannot_teach_answers_are_named(pairs, manifest, train_toy, tmp_path):
    with pytest.raises(VocableError, match=r"clip-0-0.*no answer"):
        train_toy(tmp_path / "run", QA)
    unwritten = write_manifest(tmp_path / "m.jsonl", [{"audio": "a.wav", "answer_audio": "b.wav"}])
    assert "line 1: The row has 'answer_audio' but no 'answer'" in vocable.info(unwritten)["bad_rows"][0]


@pytest.mark.parametrize("head", ["flow", "gaussian", "codes"])
def test_every_head_continues_and_scores(head, train_toy, tmp_path):
    train_toy(tmp_path, {"head": head, "layouts": {"speech": 1, "asr": 1}, "gaussian.postnet_layers": 1})
    model, clips = vocable.load(tmp_path, "cpu"), [hum([0, 1])[0], hum([3, 2])[0]]
    more, whole = (model.continue_speech(clips[0], 1, seconds=0.4, with_prompt=each) for each in (False, True))
    assert 0.4 <= more.audio.seconds <= 1.2 and whole.audio.seconds == pytest.approx(more.audio.seconds + 0.56)
    assert torch.equal(whole.audio.samples[:, -more.audio.samples.shape[1] :], more.audio.samples)
    assert not torch.equal(more.audio.samples, model.continue_speech(clips[1], 1, seconds=0.4).audio.samples)
    with pytest.raises(VocableError, match="Leave out words"):
        model.continue_speech(clips[0], words=3)

    red, one, other = model.score(clips[0], "red"), model.score(clips[0], "one"), model.score(clips[1], "red")
    assert red.speech == one.speech != other.speech and red.text != one.text


@pytest.mark.parametrize(
    ("text", "reference", "language", "correct"),
    [
        ("It is PARIS, of course.", "Paris", "en", True),
        ("A Parisian one.", "Paris", "en", False),
        ("There are eight.", "8", "en", True),
        ("There are 18.", "8", "en", False),
        *[(text, "8", "en", False) for text in ("28", "800", "8.5", "It is -8.", "twenty-eight")],
        ("In 1500, 8 of them", "8", "en", True),
        ("About 1500 km", "1,500", "en", True),
        ("十八", "八", "zh", False),
        ("George, or Washington", "George Washington", "en", False),
        ("Anything.", "?", "en", False),
        ("首都是北京。", "北京", "zh", True),
    ],
)
def test_an_answer_is_correct_if_it_holds_the_references_words_in_a_row(text, reference, language, correct):
    assert contains_answer(text, [reference], language) == correct


def test_intervals_are_binomial_and_paired():
    marks = np.arange(400) < 100
    assert ratio_interval(marks, [1] * 400) == pytest.approx([0.25 - 0.0424, 0.25 + 0.0424], abs=0.004)
    assert ratio_interval(marks, marks) == [1, 1]
    assert ratio_interval(marks, np.roll(marks, 200))[1] > 1.25
    assert ratio_interval([1, 0], [1, 0]) is None


def test_speech_is_told_from_silence_noise_and_hum(speech):
    rng, time = np.random.default_rng(0), np.arange(48000) / 16000
    white = rng.normal(0, 0.05, len(time))
    others = [
        0 * time,
        white,
        white.cumsum() / 100,
        np.sin(628 * time) + white / 9,
        white * (time % 1 < 0.2),
        white[:9],
    ]
    rumble = np.fft.irfft(np.fft.rfft(white) / (1 + (np.fft.rfftfreq(len(time), 1 / 16000) / 300) ** 4))
    others += [
        9 * rumble * np.hanning(len(time)),
        others[3] * (time > 0.2),
        np.sin(6283 * time) * (abs(time - 1) < 0.2),
    ]
    assert not any(holds_speech(Audio(samples, 16000)) for samples in others)
    for name in ("digits", "lossless_16k", "llama_questions"):
        clips = [Audio.load(speech / name / row["audio"]) for row in read_rows(speech / name / "test.jsonl")[::5]]
        assert all(map(holds_speech, clips))
    noisy = (clip.samples.numpy() + rng.normal(0, clip.samples.std(), clip.samples.shape) for clip in clips[:5])
    assert all(holds_speech(Audio(samples, 16000)) for samples in noisy)
