"""The parts of editing that need no model."""

from itertools import pairwise

import numpy as np
import pytest
import soundfile

from vocable import Audio, VocableError
from vocable.audio import Recording
from vocable.data.augment import AugmentConfig, perturb, stretched
from vocable.editing.changes import Change, differences, numbered, replacement
from vocable.editing.splice import Patch, levelled, splice
from vocable.metrics.pitch import pitch, pitch_correlation
from vocable.text.matching import Match
from vocable.tokenizers.taste.windows import phrases, word_windows

WORDS = ["The", "cat", "saw", "the", "dog,", "21", "times."]
TIMES = [(number, number + 1) for number in range(len(WORDS))]


def tone(hertz, seconds=1.0):
    return np.sin(2 * np.pi * np.cumsum(np.broadcast_to(hertz, round(16000 * seconds))) / 16000).astype(np.float32)


@pytest.mark.parametrize("seed", range(20))
def test_differences_give_the_new_text(seed):
    rng = np.random.default_rng(seed)
    old, new = (list(rng.choice(list("abcd"), rng.integers(1, 9))) for _ in range(2))
    for change in reversed(differences(old, " ".join(new), "en")):
        old[change.start : change.stop] = change.words
    assert old == new


def test_case_punctuation_and_spelled_numbers_are_no_change():
    assert differences(WORDS, "the CAT, saw the dog twenty-one times!", "en") == []
    assert differences(["Well", "go"], "we’ll go", "en") == [Change(0, 1, ("we’ll",))]
    assert differences(list("你好吗"), "你们好", "zh") == [Change(1, 1, ("们",)), Change(2, 3, ())]


def test_a_phrase_is_found_by_its_words_and_time():
    assert replacement(WORDS, TIMES, "the DOG", "a bird", None, "en") == Change(3, 5, ("a", "bird,"))
    assert replacement(WORDS, TIMES, "the", "", 3.0, "en") == Change(3, 4, ())
    for old, at, message in [
        ("the", None, "2 times, at 0.00 s, 3.00 s"),
        ("the", 6, "not spoken at 6 s"),
        ("ca", None, "not in"),
    ]:
        with pytest.raises(VocableError, match=message):
            replacement(WORDS, TIMES, old, "a", at, "en")


@pytest.mark.parametrize("numbers", ["3,5-6", " 6, 5 3", "5 – 6;3,", [3, 5, 6]])
def test_word_numbers_are_read_as_people_type_them(numbers):
    assert numbered(WORDS, numbers) == [Change(2, 3, ("saw",)), Change(4, 6, ("dog,", "21"))]


@pytest.mark.parametrize(
    ("numbers", "message"), [("0", "words 1 to 7"), ("6-8", "no word 6-8"), ("cat", "not a word's"), ("", "No word")]
)
def test_other_numbers_are_refused(numbers, message):
    with pytest.raises(VocableError, match=message):
        numbered(WORDS, numbers)


@pytest.mark.parametrize("seed", range(30))
def test_splicing_keeps_all_outside_its_spans(seed):
    rng, fade = np.random.default_rng(seed), 5
    frames, cuts = rng.normal(size=(60, 2)), np.sort(rng.integers(61, size=(6,))).reshape(3, 2).tolist()
    patches = [Patch(*cut, rng.normal(size=(rng.integers(10, 20), 2)) if rng.random() < 0.7 else None) for cut in cuts]
    result, spans = splice(frames, patches, fade)
    for (start, stop, _), span in zip(patches, spans, strict=True):
        assert start - fade <= span[0] <= start and stop <= span[1] <= stop + fade
    old, new = np.array(spans).reshape(3, 2, 2).swapaxes(0, 1).reshape(2, 6)
    assert np.array_equal(np.concatenate(np.split(frames, old)[::2]), np.concatenate(np.split(result, new)[::2]))


@pytest.mark.parametrize(
    "name",
    [
        "PCM_U8.wav",
        "PCM_16.wav",
        "PCM_24.wav",
        "PCM_32.wav",
        "FLOAT.wav",
        "DOUBLE.wav",
        "ULAW.wav",
        "PCM_16.flac",
        "PCM_24.flac",
    ],
)
def test_a_recording_is_saved_as_it_was(name, tmp_path):
    path, copy = tmp_path / name, tmp_path / f"copy-{name}"
    soundfile.write(path, np.random.default_rng(0).uniform(-1.2, 1.2, (5000, 2)), 44100, path.stem)
    Recording.load(path).save(copy)
    assert soundfile.info(copy).subtype == path.stem
    assert np.array_equal(soundfile.read(copy)[0], soundfile.read(path)[0])


@pytest.mark.parametrize("seed", range(10))
def test_windows_hold_every_word_whole(seed):
    rng = np.random.default_rng(seed)
    steps = np.stack([rng.choice([0, 0.2, 40], 400, p=[0.8, 0.19, 0.01]), rng.uniform(0.05, 0.8, 400)], 1)
    times, sizes = steps.cumsum().reshape(-1, 2), rng.integers(1, 4, 400)
    windows = list(word_windows(times.tolist(), sizes.tolist(), times.max() + 0.1, room=100))
    assert [word for own, _, _ in windows for word in range(400)[own]] == list(range(400))
    for own, start, end in windows:
        assert 0 <= start <= times[own].min() and times[own].max() <= end <= min(start + 30, times.max() + 0.11)
        assert sizes[own].sum() <= 100
    assert all(one[2] <= other[1] + 1e-9 for one, other in pairwise(windows))


def test_new_sound_gets_each_channels_level_without_clipping():
    sound, original = tone(100), tone(100)[:, None] * [0.5, 0.05] + 0.02
    np.testing.assert_allclose(levelled(0.1 * sound, 0.1 * sound, original), original, atol=1e-3)
    assert np.abs(levelled(sound, 0.1 * sound, original)).max() == pytest.approx(1, abs=1e-3)


def test_a_transcript_is_checked_as_a_whole_and_place_by_place():
    text = "Philip snatched at the letter which Gregson held out to him, and read 21 lines"
    words = text.split()
    heard = "filip snacht at the leter witch gregson held out to him and red twenty one lines"
    Match(words, heard, "en").check()
    Match(["strange"], "srain", "en").check()
    assert Match(words, heard, "en").cuts([heard[:25], heard[25:]]) == [0, 5, len(words)]
    for wrong, message in [
        (words[:7] + words[11:], "lacks speech near its word"),
        (words[:-4], "lacks speech"),
        ([*words, "of", "the", "same", "letter"], "not spoken"),
        (["Something", "else", "entirely"], "does not match"),
    ]:
        with pytest.raises(VocableError, match=message):
            Match(wrong, heard, "en").check()
    (match := Match([*words[:4], "parcel", *words[5:]], heard, "en")).check_words(0, 4)
    with pytest.raises(VocableError, match="'parcel' is not heard"):
        match.check_words(4, 5)


def test_long_texts_are_spoken_to_the_end_of_a_sentence():
    assert list(phrases(["a"] * 19 + ["b."] + ["c,"] * 60)) == [slice(0, 20), slice(20, 60), slice(60, 80)]


@pytest.mark.parametrize("factor", [0.5, 0.8, 1.0, 1.7])
def test_stretching_moves_sounds_in_time_and_keeps_their_pitch(factor):
    found = stretched(Audio(np.concatenate([tone(110), tone(200)]), 16000), factor).samples[0].numpy()
    assert len(found) == round(32000 * factor)
    for half, hertz in zip(np.array_split(pitch(found, 16000), 2), (110, 200), strict=True):
        assert half[5:-5] == pytest.approx(hertz, rel=0.02)


def test_augmenting_changes_tempo_and_pitch_apart():
    for config, keeps in [({"tempo": 0.4}, "pitch"), ({"semitones": 5.0}, "length")]:
        changed, move = perturb(Audio(tone(150), 16000), AugmentConfig(speed=0, **config), np.random.default_rng(3))
        same = {"pitch": np.nanmedian(pitch(changed.mono(16000).numpy(), 16000)) / 150, "length": move(1) - move(0)}
        assert [name for name, ratio in same.items() if abs(ratio - 1) < 0.01] == [keeps]
        assert move(1) == pytest.approx(changed.seconds, abs=1e-3)


def test_pitch_is_compared_word_for_word():
    rising, slower, falling = (
        pitch(tone(np.linspace(*ends, n * 16000), n), 16000)
        for ends, n in [((100, 200), 1), ((150, 300), 2), ((200, 100), 1)]
    )
    word = np.array([[0.1, 0.9]])
    assert pitch_correlation((rising, slower), (word, 2 * word)) > 0.99
    assert pitch_correlation((rising, falling), (word, word)) < -0.9
    assert np.isnan(pitch(np.random.default_rng(0).normal(size=8000), 16000)).all()
    assert np.isnan(pitch(np.zeros(8000), 16000)).all()
