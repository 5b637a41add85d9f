import io
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
import torch

from vocable.audio import Audio, as_audio
from vocable.audio_files.headers import mended
from vocable.audio_files.reading import Source
from vocable.audio_files.writing import check_audio_path
from vocable.errors import VocableError

SUFFIXES = [".wav", ".flac", ".mp3", ".ogg", ".opus"]


def tone(rate, seconds=0.5):
    return 0.5 * torch.sin(2 * torch.pi * 440 * torch.arange(round(rate * seconds)) / rate)


def test_samples_become_float32_channels_by_time():
    backwards = np.linspace(0, 1, 8000)[::-1]
    backwards.flags.writeable = False
    audio = Audio(backwards, 16000)
    assert (audio.samples.shape, audio.samples.dtype, audio.seconds) == ((1, 8000), torch.float32, 0.5)
    assert as_audio(audio) is audio


@pytest.mark.parametrize(
    ("samples", "rate", "message"),
    [
        (np.zeros(100, np.int16), 16000, "floats"),
        (torch.zeros(1000, 2), 16000, r"\[channels, time\]"),
        (torch.zeros(1, 1, 100), 16000, r"\[channels, time\]"),
        (torch.tensor([0, torch.inf]), 16000, "infinite"),
        (torch.zeros(100), 0, "sample rate"),
        (torch.zeros(0), 16000, "empty"),
    ],
)
def test_bad_samples_are_refused(samples, rate, message):
    with pytest.raises(VocableError, match=message):
        as_audio(Audio(samples, rate))


def test_bare_samples_are_refused():
    with pytest.raises(VocableError, match=r"Audio\(samples, sample_rate\)"):
        as_audio(torch.zeros(100))


def test_mono_averages_channels_and_resamples():
    stereo = Audio(torch.stack([2 * tone(44100), 0 * tone(44100)]), 44100)
    torch.testing.assert_close(stereo.mono(24000)[200:-200], tone(24000)[200:-200], atol=1e-3, rtol=0)
    assert torch.equal(stereo.mono(44100), tone(44100))


def test_one_sample_survives_resampling():
    assert len(Audio(torch.ones(1), 96000).mono(16000)) == 1


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".WAV", ".Opus"])
@pytest.mark.parametrize("rate", [24000, 20000, 96000])
def test_saved_audio_loads_again(tmp_path, suffix, rate):
    path = tmp_path / "new" / f"tône{suffix}"
    Audio(tone(rate).expand(2, -1), rate).save(path)
    audio = as_audio(str(path))
    assert list(path.parent.iterdir()) == [path]
    assert (len(audio.samples), audio.seconds) == (2, 0.5)
    assert (audio.mono(rate) - tone(rate)).abs().mean() < (1e-4 if suffix.lower() in (".wav", ".flac") else 0.02)


def test_long_vorbis_files_are_written(tmp_path):
    Audio(torch.zeros(2_500_000), 48000).save(tmp_path / "long.ogg")
    assert soundfile.info(tmp_path / "long.ogg").frames == 2_500_000


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
def test_loud_samples_clip(tmp_path, suffix):
    path = tmp_path / f"loud{suffix}"
    Audio(torch.tensor([1.0, 1.5, -1.0, -3.0]), 16000).save(path)
    assert Audio.load(path).samples[0].tolist() == pytest.approx([1, 1, -1, -1], abs=1e-4)


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "out.mp3"
    path.write_bytes(b"old")
    with pytest.raises(VocableError, match="6 channels"):
        Audio(torch.zeros(6, 1000), 24000).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_unwritable_paths_are_refused_up_front(tmp_path):
    for name in "out.m4a", "out":
        with pytest.raises(VocableError, match=r"\.wav"):
            check_audio_path(tmp_path / name)
    (tmp_path / "folder.wav").mkdir()
    with pytest.raises(VocableError, match="folder"):
        check_audio_path(tmp_path / "folder.wav")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "Is a directory"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.write_text("Not a recording."), "damaged"),
        (lambda path: soundfile.write(path, np.zeros(0), 16000), "is empty"),
        (lambda path: soundfile.write(path, np.array([0, np.nan]), 16000, "FLOAT"), "NaN"),
    ],
)
def test_bad_files_are_named_with_the_cause(tmp_path, make, cause):
    make(tmp_path / "clip.wav")
    with pytest.raises(VocableError, match=rf"clip\.wav.*{cause}"):
        Audio.load(tmp_path / "clip.wav")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_cut_file_gives_its_start_or_a_clear_error(tmp_path, suffix):
    path = tmp_path / f"cut{suffix}"
    Audio(tone(24000, seconds=4), 24000).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    try:
        assert 0 < Audio.load(path).seconds < 4
    except VocableError as error:
        assert path.name in str(error)


def encode(path, wave, codec, container=None, **options):
    with av.open(path, "w", options=container) as file:
        stream = file.add_stream(codec, rate=48000, layout="mono", options=options)
        frame = av.AudioFrame.from_ndarray(wave[None], format="s16", layout="mono")
        frame.sample_rate, frame.pts = 48000, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path


PCM = (tone(48000, 3) * torch.linspace(0, 32767, 144000)).short().numpy()


def test_lossless_copies_hold_the_same_samples(tmp_path):
    kinds = [("WAV", depth) for depth in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")]
    kinds += [("WAVEX", "PCM_24"), ("RF64", "PCM_16"), ("FLAC", "PCM_24"), ("NIST", "PCM_16"), ("AIFF", "PCM_16")]
    paths = [encode(tmp_path / "apple.m4a", PCM, "alac")]
    for container, depth in kinds:
        paths.append(tmp_path / f"{container} {depth}.wav")
        soundfile.write(paths[-1], np.stack([PCM / 32768] * 2, 1), 48000, depth, format=container)
    for path in paths:
        assert np.array_equal(Audio.load(path).mono(48000), PCM / 32768), path


@pytest.mark.parametrize(
    ("name", "codec"), [("a.m4a", "aac"), ("a.webm", "libopus"), ("a.mp3", "libmp3lame"), ("a.opus", "libopus")]
)
def test_a_lossy_file_and_a_stretch_of_it_keep_their_timing(tmp_path, name, codec):
    path = encode(tmp_path / name, PCM, codec)
    assert np.abs(Audio.load(path).samples[0, :144000].numpy() - PCM / 32768).mean() < 0.01
    stretch = Audio.load(Source(path, 1.5, 2.25)).samples[0].numpy()
    # WebM counts in milliseconds.
    errors = [np.abs(stretch - PCM[72000 + shift : 108000 + shift] / 32768).mean() for shift in range(-48, 49)]
    assert (min(errors) if name == "a.webm" else errors[48]) < 0.01


@pytest.mark.parametrize("claimed", [0, 2000, 2**31 - 4096, 2**32 - 1])
def test_a_wav_is_read_whole_whatever_length_its_header_claims(tmp_path, claimed):
    soundfile.write(path := tmp_path / "a.wav", PCM, 48000)
    data, length = path.read_bytes(), claimed.to_bytes(4, "little")
    path.write_bytes(data[:4] + length + data[8:40] + length + data[44:])
    assert np.array_equal(Audio.load(path).samples[0], PCM / 32768)


@pytest.mark.parametrize("tail", [b"LIST\x20\0\0\0" + bytes(32), b"TAG" + bytes(125)])
def test_tags_after_a_wavs_sound_are_not_sound(tmp_path, tail):
    soundfile.write(path := tmp_path / "a.wav", PCM, 48000)
    path.write_bytes(path.read_bytes() + tail)
    assert Audio.load(path).seconds == 3


def test_an_mp3_is_read_whole_if_its_header_is_missing_or_is_that_of_its_first_part(tmp_path):
    loud_first = np.concatenate([np.random.default_rng(0).integers(-9000, 9000, 9600, np.int16), PCM])
    bare = encode(tmp_path / "bare.mp3", loud_first, "libmp3lame", {"write_xing": "0"}, flags="+qscale")
    assert Audio.load(bare).seconds == pytest.approx(3.2, abs=0.06)
    (path := encode(tmp_path / "a.mp3", PCM, "libmp3lame")).write_bytes(path.read_bytes() * 2)
    assert Audio.load(path).seconds == pytest.approx(6, abs=0.15)


@pytest.mark.parametrize("rate", [48000, 11000])
@pytest.mark.parametrize("cut", [1000, 8192, 100_000])
def test_joined_flacs_are_read_whole_and_by_stretches(tmp_path, cut, rate):
    path = tmp_path / "a.flac"
    first, second = ((soundfile.write(path, part, rate), path.read_bytes())[1] for part in (PCM[:cut], PCM[cut:]))
    assert mended(io.BytesIO(first)) is mended(io.BytesIO(second)) is None
    path.write_bytes(first + second[second.index(b"\xff\xf8", 42) :])
    assert np.array_equal(Audio.load(path).samples[0], PCM / 32768)
    assert np.array_equal(Audio.load(Source(path, 2.25, 2.75)).samples[0], PCM[rate * 9 // 4 : rate * 11 // 4] / 32768)


def test_a_late_stretch_of_a_joined_flac_does_not_keep_all_before_it(tmp_path):
    path, parts = tmp_path / "a.flac", (np.zeros(size, np.int16) for size in (1000, 300 * 8000))
    first, second = ((soundfile.write(path, part, 8000), path.read_bytes())[1] for part in parts)
    path.write_bytes(first + second[second.index(b"\xff\xf8", 42) :])
    tracemalloc.start()
    frames, (_, peak) = Source(path, 298, 299).read().frames, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(frames) == 8000 and peak < 3e6


def test_an_ogg_file_that_would_lose_sound_is_refused(tmp_path):
    noise, path = Audio(torch.randn(160_000, generator=torch.Generator().manual_seed(0)) / 5, 16000), tmp_path / "a.ogg"
    first, second = ((noise.save(path), path.read_bytes())[1] for _ in range(2))
    for data, cause in {
        first + second: "several streams",
        first[:15000] + bytes(5000) + first[20000:]: "damaged",
    }.items():
        path.write_bytes(data)
        with pytest.raises(VocableError, match=cause):
            Audio.load(path)
