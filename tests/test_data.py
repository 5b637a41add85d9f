import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from corpus import hum, make_corpus, read_rows, write_manifest

import vocable
from vocable import VocableError
from vocable.data.augment import shuffled_phrases
from vocable.data.example import Example
from vocable.data.sampling import Sampler, Subset, Voices, deal, split_by_id
from vocable.data.shards import finish_store, write_shard
from vocable.data.store import Index, shard_path
from vocable.lm.layouts import steps_per_word

ROW = {"id": "a", "audio": "a.wav", "text": "Déjà vu, 2 times"}


def made_up_store(folder, ids, copies=1):
    """A store of latents, as a tokenizer without codes would leave."""
    examples = [
        Example(name, "x", None, "en", vocable.Tokens(None, torch.full((n % 5 + 1, 3), n / 2), 1, "f"), n % 5 + 1, copy)
        for n, name in enumerate(ids)
        for copy in range(copies)
    ]
    halves = {"one": examples[:7], "two": examples[7:]}
    for name, part in halves.items():
        write_shard(shard_path(folder, name), part)
    finish_store(folder, Index("made-up", "f", "nowhere", {"en": len(ids)}, list(halves)))
    return vocable.Store(folder)


def test_a_store_holds_what_the_tokenizer_and_manifest_say(store, manifest, mimi):
    rows = read_rows(manifest)
    assert isinstance(store, torch.utils.data.Dataset)
    assert [(e.id, e.text, e.speaker) for e in store] == [(row["id"], row["text"], row["speaker"]) for row in rows]
    tokens, alone = pickle.loads(pickle.dumps(store))[-1].tokens, mimi.encode(manifest.parent / rows[-1]["audio"])
    assert torch.equal(tokens.codes, alone.codes)
    assert (tokens.num_samples, tokens.fingerprint) == (alone.num_samples, alone.fingerprint)
    assert tokens.words == tuple(rows[-1]["text"].split())
    torch.testing.assert_close(tokens.word_times, torch.tensor([word[:2] for word in rows[-1]["words"]]))


def test_a_store_of_latents_reads_across_shards(tmp_path):
    store = made_up_store(tmp_path, [f"id{n}" for n in range(20)])
    for n, example in enumerate(store):
        assert example.id == f"id{n}"
        assert torch.equal(example.tokens.latents, torch.full((n % 5 + 1, 3), n / 2))


def test_prepare_keeps_finished_work_and_notices_changed_audio(tmp_path, mimi, monkeypatch):
    monkeypatch.setattr("vocable.pipelines.prepare.groups._SHARD_ROWS", 2)
    manifest, out = make_corpus(tmp_path, clips=4, longest=1), tmp_path / "store"
    (tmp_path / "3.wav").write_bytes(b"not audio")
    with pytest.raises(VocableError, match=r"line 4: .*3\.wav"):
        vocable.prepare(manifest, mimi, out)
    with pytest.raises(VocableError, match="unfinished"):
        vocable.Store(out)
    (kept,) = out.glob("shard-*")
    written = kept.stat().st_mtime_ns

    for numbers in ([3], [3, 3]):
        hum(numbers)[0].save(tmp_path / "3.wav")
        assert vocable.prepare(manifest, mimi, out)[3].seconds == pytest.approx(0.48 * len(numbers))
    assert kept.stat().st_mtime_ns == written
    assert len(list(out.glob("shard-*"))) == 2


def test_prepare_overwrites_nothing_that_is_not_its_own(store, manifest, mimi, tmp_path):
    other = make_corpus(tmp_path, clips=1)
    with pytest.raises(VocableError, match="not made by this command"):
        vocable.prepare(other, mimi, tmp_path)
    with pytest.raises(VocableError, match=f"holds {manifest}"):
        vocable.prepare(other, mimi, store.folder)


def test_prepare_does_not_replace_a_store_made_with_other_options(store, manifest, mimi):
    with pytest.raises(VocableError, match="Choose another"):
        vocable.prepare(manifest, mimi, store.folder, copies=1)


def test_prepare_refuses_a_missing_file_before_any_work(tmp_path, mimi):
    manifest = write_manifest(tmp_path / "m.jsonl", [ROW])
    with pytest.raises(VocableError, match=r"line 1: Cannot read .*a\.wav"):
        vocable.prepare(manifest, mimi, tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_prepare_aligns_words_that_have_no_times(speech, mimi, tmp_path):
    row = read_rows(speech / "arctic_slt" / "train.jsonl")[1]
    bare = {"audio": str(speech / "arctic_slt" / row["audio"]), "text": row["text"]}
    (example,) = vocable.prepare(write_manifest(tmp_path / "m.jsonl", [bare]), mimi, tmp_path / "store")
    assert (example.tokens.word_times - torch.tensor([word[:2] for word in row["words"]])).abs().mean() < 0.06


def test_augmented_copies_differ_and_keep_their_word_times(tmp_path, mimi):
    original, *copies = vocable.prepare(make_corpus(tmp_path, clips=1, seed=3), mimi, tmp_path / "store", copies=2)
    assert [(copy.id, copy.copy) for copy in copies] == [(original.id, 1), (original.id, 2)]
    for copy in copies:
        assert copy.seconds != original.seconds
        assert float(copy.tokens.word_times[-1, 1]) == pytest.approx(copy.seconds, abs=1e-3)


@pytest.mark.parametrize(("damage", "message"), [("shard", "damaged"), ("format", "Upgrade"), ("index", "damaged")])
def test_a_damaged_or_newer_store_is_refused(store, tmp_path, damage, message):
    folder = shutil.copytree(store.folder, tmp_path / "store")
    index = folder / "store.json"
    if damage == "shard":
        next(folder.glob("shard-*")).write_bytes(b"cut")
    else:
        index.write_text(json.dumps(json.loads(index.read_text()) | {"format": 99}) if damage == "format" else "[]")
    with pytest.raises(VocableError, match=message):
        vocable.Store(folder)


def test_the_split_of_an_id_survives_reordering_and_growth(tmp_path):
    ids = [f"id{n}" for n in range(300)]

    def sides(store):
        return [{example.id for example in part} for part in split_by_id(store, 0.2)]

    train, valid = sides(made_up_store(tmp_path / "a", ids[:200]))
    more_train, more_valid = sides(made_up_store(tmp_path / "b", ids[::-1], copies=2))
    assert 25 < len(valid) < 55
    assert train <= more_train
    assert valid <= more_valid
    assert not more_train & more_valid


@pytest.mark.parametrize("count", [1, 4, 30, 2000])
def test_a_sample_is_a_stable_part_of_its_subset(tmp_path, count):
    subset = split_by_id(made_up_store(tmp_path, [f"id{n}" for n in range(1000)]), 0.5)[1]
    sample = subset.sample(count)
    assert len(sample) == min(count, len(subset))
    assert sample.indices.tolist() == subset.sample(count).where(subset.mask).indices.tolist()


def test_the_sampler_shows_each_example_once_an_epoch(tmp_path):
    store = made_up_store(tmp_path, [f"id{n}" for n in range(20)])
    sampler = Sampler([Subset.whole(store)], [], seconds=9, seed=0)
    drawn = [pick.row for _ in range(20) for pick in next(sampler)]
    assert sorted(drawn[:20]) == sorted(drawn[20:40]) == list(range(20))
    assert drawn[:20] != drawn[20:40]


@pytest.mark.parametrize(("weights", "share"), [([3.0, 1.0], 0.75), ([], 0.2)])
def test_stores_are_mixed_by_weight_or_else_by_size_and_resume_exactly(tmp_path, weights, share):
    sources = [Subset.whole(made_up_store(tmp_path / str(size), [f"id{n}" for n in range(size)])) for size in (10, 40)]
    sampler, resumed = (Sampler(sources, weights, seconds=20, seed=0) for _ in range(2))
    picks = [pick for _ in range(50) for pick in next(sampler)]
    seconds = np.bincount([pick.source for pick in picks], [pick.seconds for pick in picks])
    assert seconds[0] / seconds.sum() == pytest.approx(share, abs=0.01)
    resumed.position = json.loads(json.dumps(sampler.position))
    assert [next(resumed) for _ in range(9)] == [next(sampler) for _ in range(9)]


@pytest.mark.parametrize("parts", [1, 3, 30])
def test_a_batch_is_dealt_whole_and_evenly(tmp_path, parts):
    batch = next(Sampler([Subset.whole(made_up_store(tmp_path, [f"id{n}" for n in range(20)]))], [], 50, seed=parts))
    hands = deal(batch, parts)
    assert len(hands) == parts
    assert sorted(pick for hand in hands for pick in hand) == sorted(batch)
    assert np.ptp([sum(pick.seconds for pick in hand) for hand in hands]) <= max(pick.seconds for pick in batch)


def test_a_voice_prompt_is_another_clip_of_the_same_speaker():
    speakers, numbers = np.array([5, 9, 5, -1, -1, 7, 9, 5]), np.arange(8)
    voices, rng = Voices(speakers, numbers, speakers.argsort()), np.random.default_rng(0)
    picks = [{voices.pick(index, rng) for _ in range(30)} for index in numbers]
    assert picks == [{2, 7}, {6}, {0, 7}, {None}, {None}, {None}, {1}, {0, 2}]


@pytest.mark.parametrize("seed", range(20))
def test_every_word_gets_a_step_and_no_word_is_lost(seed):
    rng = np.random.default_rng(seed)
    words = int(rng.integers(1, 12))
    steps = words + int(rng.integers(20))
    shares = steps_per_word(sorted(rng.uniform(0, 3, words)), steps, 12.5)
    assert (len(shares), sum(shares)) == (words, steps)
    assert min(shares) >= 1
    assert sorted(shuffled_phrases(words, 0.5, rng)) == list(range(words))


def test_a_pause_joins_the_word_before():
    assert steps_per_word([0.3, 1.0, 1.2], 20, 10) == [10, 2, 8]
