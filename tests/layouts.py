"""The same clips, written out in each layout that corpora come in. Each writer returns what is given as DATA."""

import csv
import gzip
import io
import json
import tarfile
from typing import NamedTuple

import numpy as np
import pyarrow
import pyarrow.parquet
import soundfile
from corpus import RATE, hum, write_manifest

TEXTS = ('"One," she said; red', "café one", 'red "one', "It's 21, red", "one red one")


class Clip(NamedTuple):
    id: str
    speaker: str
    text: str
    samples: np.ndarray

    def encoded(self, container="WAV"):
        soundfile.write(file := io.BytesIO(), self.samples, RATE, "PCM_16", format=container)
        return file.getvalue()

    def save(self, path, container="WAV"):
        return put(path, self.encoded(container))


def make_clips(count=20):
    def samples(number):
        return (hum([number % 4, number // 4 % 4], number)[0].samples[0].numpy() * 32767).astype(np.int16)

    return [Clip(f"{19 + n // 10}-7-{n:04}", str(19 + n // 10), TEXTS[n % 5], samples(n)) for n in range(count)]


def put(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


def table(path, rows, **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def files(folder, clips, inner="wavs"):
    return [str(clip.save(folder / inner / f"{clip.id}.wav").relative_to(folder)) for clip in clips]


def tape(folder, clips):
    """One recording with all the clips on its second channel, and when each starts and ends."""
    edges = np.cumsum([0, *(len(clip.samples) for clip in clips)]) / RATE
    joined = np.concatenate([clip.samples for clip in clips])
    soundfile.write(folder / "tape.flac", np.stack([joined[::-1], joined], 1), RATE)
    soundfile.write(folder / "mono.wav", joined, RATE)
    return list(zip(clips, edges[:-1].tolist(), edges[1:].tolist(), strict=True))


def ours(folder, clips):
    rows = zip(clips, files(folder, clips), strict=True)
    rows = [{"id": clip.id, "audio": name, "text": clip.text, "speaker": clip.speaker} for clip, name in rows]
    return write_manifest(folder / "list.jsonl", rows)


def gzipped(folder, clips):
    return put(folder / "list.jsonl.gz", gzip.compress(ours(folder, clips).read_bytes()))


def spreadsheet(folder, clips):
    rows = (
        [c.id, name, c.text, c.speaker] for c, name in zip(clips, files(folder, clips, "mes prises é"), strict=True)
    )
    return table(folder / "list.csv", [["ID", "File Name", "Transcript", "Speaker"], *rows])


def stretches(folder, clips):
    times = tape(folder, clips)
    rows = ([c.id, "mono.wav", *(str(t).replace(".", ",") for t in span), c.text, c.speaker] for c, *span in times)
    return table(folder / "list.csv", [["id", "audio", "start", "end", "text", "speaker"], *rows], delimiter=";")


def nemo(folder, clips):
    rows = [
        {
            "audio_filepath": "mono.wav",
            "offset": start or None,
            "duration": end - start,
            "text": clip.text,
            "lang": "en",
        }
        for clip, start, end in tape(folder, clips)
    ]
    return write_manifest(folder / "manifest.json", rows)


def past(folder, clips):
    rows = []
    for clip, name in zip(clips, files(folder, clips), strict=True):
        marks = table(folder / f"{clip.id}.trans", [[c, 320 * n, 320 * n + 320] for n, c in enumerate(clip.text)])
        phones = put(folder / f"{clip.id}.phn", "0 1600 h#\n1600 3200 w\n")
        rows.append({"path": name, "duration": 1, "sample_rate": RATE, "amplitude": None, "phones_path": str(phones)})
        rows[-1]["transcriptions_alignment_path"] = str(marks)
    return write_manifest(folder / "train.jsonl", rows)


def ljspeech(folder, clips):
    files(folder, clips)
    put(folder / "metadata.csv", "".join(f"{c.id}|{c.text.replace('café', 'cafe')}|{c.text}\n" for c in clips))
    return folder


def pipes(folder, clips):
    rows = zip(clips, files(folder, clips), strict=True)
    return put(folder / "filelist.txt", "".join(f"{name}|{clip.speaker}|{clip.text}\n" for clip, name in rows))


def common_voice(folder, clips):
    files(folder, clips, "clips")
    rows = "".join(f"{clip.speaker}\t{clip.id}.wav\tab12\t{clip.text}\t2\t\ten\n" for clip in clips)
    return put(folder / "train.tsv", "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\tlocale\n" + rows)


def audiofolder(folder, clips):
    rows = ([name, clip.text] for clip, name in zip(clips, files(folder, clips, "data"), strict=True))
    return table(folder / "metadata.csv", [["file_name", "transcription"], *rows]).parent


def librispeech(folder, clips):
    put(folder / "SPEAKERS.TXT", ";ID |SEX| SUBSET\n19 | F | train-clean-100\n")
    for clip in clips:
        chapter = clip.save(folder / "train-clean-100" / clip.speaker / "7" / f"{clip.id}.flac", "FLAC").parent
        with (chapter / f"{clip.speaker}-7.trans.txt").open("a", encoding="utf-8") as file:
            file.write(f"{clip.id} {clip.text}\n")
    return folder


def libritts(folder, clips):
    for clip in clips:
        path = clip.save(folder / clip.speaker / "7" / f"{clip.id}.wav")
        put(path.with_suffix(".normalized.txt"), clip.text)
        put(path.with_suffix(".original.txt"), "As written.")
        put(path.with_name(f"{clip.speaker}_7.book.tsv"), f"{clip.id}\ta\tb\ttrue\t0\t1\t9\n")
    put(path.with_name("20_7.trans.tsv"), f"{clip.id}\tAs written.\t{clip.text}\n20-7-9999\tGone.\tGone.\n")
    return folder


def timit(folder, clips):
    for number, clip in enumerate(clips):
        path = clip.save(folder / "DR1" / f"F{clip.speaker}" / f"SX{number:02}.WAV", "NIST")
        clip.save(path.with_suffix(".WAV.wav"))
        put(path.with_suffix(".TXT"), f"0 {len(clip.samples)} {clip.text}\n")
        put(path.with_suffix(".PHN"), "0 1600 h#\n1600 3200 w\n")
    return folder


def vctk(folder, clips):
    put(folder / "speaker-info.txt", "ID  AGE  GENDER  ACCENTS  REGION\np19  23  F  English  Southern  England\n")
    for number, clip in enumerate(clips):
        name = f"p{clip.speaker}/p{clip.speaker}_{number:03}"
        put(folder / "txt" / f"{name}.txt", f"{clip.text}\n")
        for microphone in (1, 2) if number else (2,):
            clip.save(folder / "wav48_silence_trimmed" / f"{name}_mic{microphone}.flac", "FLAC")
    return folder


def mls(folder, clips, name="mls_english"):
    split, keys = folder / name / "train", [clip.id.replace("-", "_") for clip in clips]
    put(split / "limited_supervision" / "9hr" / "handles.txt", keys[0])
    put(split / "segments.txt", "".join(f"{key}\thttp://example.org/book.mp3\t1.5\t12.5\n" for key in keys))
    put(split / "transcripts.txt", "".join(f"{key}\t{clip.text}\n" for key, clip in zip(keys, clips, strict=True)))
    for key, clip in zip(keys, clips, strict=True):
        clip.save(split / "audio" / clip.speaker / "7" / f"{key}.flac", "FLAC")
    return split


def kaldi(folder, clips, cut=False):
    data = folder / "data" / "train"
    put(data / "text", "".join(f"{clip.id} {clip.text}\n" for clip in reversed(clips)))
    put(data / "utt2spk", "".join(f"{clip.id}\t{clip.speaker}\n" for clip in clips))
    if cut:
        put(data / "wav.scp", "tape sph2pipe -f wav -p -c 2 tape.flac |\n")
        times = [(clip, start, end if clip != clips[-1] else -1) for clip, start, end in tape(folder, clips)]
        put(data / "segments", "".join(f"{clip.id} tape {start} {end}\n" for clip, start, end in times))
    else:
        put(data / "wav.scp", "".join(f"{c.id} {name}\n" for c, name in zip(clips, files(folder, clips), strict=True)))
    return data


def kaldi_segments(folder, clips):
    return kaldi(folder, clips, cut=True)


def lhotse(folder, clips):
    times, cuts = tape(folder, clips), []
    source = {"type": "file", "channels": [0, 1], "source": str(folder / "tape.flac")}
    recording = {"id": "tape", "sources": [source], "sampling_rate": RATE, "duration": times[-1][2]}
    for own in (times[:3], times[3:]):
        first, last = own[0][1], own[-1][2]
        supervisions = [
            {"id": c.id, "start": a - first, "duration": b - a, "channel": 1, "text": c.text, "speaker": c.speaker}
            | {"language": "English"}
            for c, a, b in own
        ]
        cut = {"id": str(first), "start": first, "duration": last - first, "channel": [0, 1], "type": "MultiCut"}
        cuts.append(cut | {"supervisions": supervisions, "recording": recording})
    return write_manifest(folder / "cuts.jsonl", cuts)


def webdataset(folder, clips):
    for name, mode, own in (("EN-0.tar", "w", clips[:3]), ("EN-1.tar.gz", "w:gz", clips[3:])):
        with tarfile.open(folder / name, mode) as tar:
            for clip in own:
                about = {"id": clip.id, "wav": "EN/x.mp3", "text": f" {clip.text}", "speaker": clip.speaker}
                for kind, data in {"json": json.dumps(about).encode(), "flac": clip.encoded("FLAC")}.items():
                    (member := tarfile.TarInfo(f"{clip.id}.{kind}")).size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    return folder


def parquet(folder, clips):
    features = json.dumps({"info": {"features": {"language": {"names": ["de", "en"], "_type": "ClassLabel"}}}})
    for name, own in {"train-0": clips[:3], "train-1": clips[3:], "test-0": clips[:1]}.items():
        rows = [
            {"file": "/gone.flac", "audio": {"bytes": c.encoded(), "path": "x.wav"}, "text": c.text, "id": c.id}
            | {"speaker_id": int(c.speaker), "language": 1}
            for c in own
        ]
        whole = pyarrow.Table.from_pylist(rows, metadata={"huggingface": features})
        pyarrow.parquet.write_table(whole, folder / f"{name}.parquet", row_group_size=7)
    return folder / "train-*.parquet"


def sidecars(folder, clips):
    for clip in clips:
        put(clip.save(folder / "take 1" / f"{clip.id}.aiff", "AIFF").with_suffix(".txt"), f"\ufeff{clip.text}\r\n")
    put(folder / "take 1" / "._junk.wav", "from macOS")
    put(folder / "README.txt", "These are my recordings.")
    return folder


# These carry the ids and the speakers, and the others only some of that.
WHOLE = [gzipped, spreadsheet, stretches, librispeech, libritts, kaldi, kaldi_segments, lhotse, webdataset, parquet]
PARTIAL = [nemo, past, ljspeech, pipes, common_voice, audiofolder, timit, vctk, mls, sidecars]
