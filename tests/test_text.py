import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from vocable.errors import VocableError
from vocable.text import (
    TextConfig,
    build_vocabulary,
    is_spaced,
    join_words,
    language_tag,
    load_vocabulary,
    spell_numbers,
    split_words,
    time_words,
)

BACKBONE = "HuggingFaceTB/SmolLM2-135M-Instruct"
CORPUS = [
    ("The quick brown fox jumps over the lazy dog, 21 times.", "en"),
    ("It is a naïve café, isn't it?", "en"),
    ("Съешь же ещё этих мягких французских булок, да выпей 2 чаю.", "ru"),
    ("他说：“我有3个苹果。”", "zh"),
    ("नमस्ते, आप कैसे हैं?", "hi"),
    ("Où est l'élève ? Déjà là !", "fr"),
]


def english(kind, *texts, **settings):
    return build_vocabulary(TextConfig(kind, **settings), [(text, "en") for text in texts], None)


@pytest.fixture(scope="module", params=["letters", "sentencepiece", "phones", "backbone"])
def vocabulary(request):
    return build_vocabulary(TextConfig(request.param), CORPUS, BACKBONE)


def test_text_imports_without_torch():
    check = "import sys, vocable.text; assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_language_tags():
    assert [language_tag(name) for name in ["EN_us", "ru", "zh-hant-tw"]] == ["en-US", "ru", "zh-Hant-TW"]
    assert [is_spaced(name) for name in ["hi", "ko", "zh-TW", "ja", "th"]] == [True, True, False, False, False]
    for name in ["", "english", "en--US", None, False]:
        with pytest.raises(VocableError, match="not a language tag"):
            language_tag(name)


@pytest.mark.parametrize(
    ("text", "language", "words"),
    [
        ("Well - 2 + 2, & so on ...", "en", ["Well -", "2", "+", "2,", "&", "so", "on ..."]),
        ("About $5 million.", "en", ["About", "$5 million."]),
        ("Il dit « déjà » !", "fr", ["Il", "dit", "« déjà » !"]),
        ("— Всего 12 500 рублей.", "ru", ["— Всего", "12 500", "рублей."]),
        ("他说：“用iPhone 15吧。”", "zh", ["他", "说：", "“用", "iPhone ", "15", "吧。”"]),
        ("ที่นี่ ดี", "th", ["ที่", "นี่ ", "ดี"]),
        ("नमस्ते दुनिया ।", "hi", ["नमस्ते", "दुनिया ।"]),
    ],
)
def test_words_split_and_join(text, language, words):
    assert split_words(text, language) == words
    assert join_words(words, language) == text


def test_words_are_normalised():
    assert split_words(" cafe\u0301 \n noir ", "fr") == ["café", "noir"]
    assert split_words("", "en") == split_words(" ... - ! ❤️", "en") == split_words("。", "zh") == []
    with pytest.raises(VocableError, match="UTF-8"):
        split_words("caf\udce9", "fr")


@pytest.mark.parametrize(
    ("text", "language", "spelled"),
    [
        ("1,234 or -2.50", "en", "one thousand two hundred thirty-four or minus two point five zero"),
        ("the 21st, in 1984", "en", "the twenty-first, in nineteen eighty-four"),
        ("the 1990s at 10:05", "en", "the nineteen nineties at ten oh five"),
        (
            "$5k, £2.5m, €3bn, $4 more",
            "en",
            "five thousand dollars, two point five million pounds, three billion euros, four dollars more",
        ),
        ("$1.50, £0.01, €2.5 million", "en", "one dollar fifty cents, one penny, two point five million euros"),
        ("5-6% of mp3 1.2.3", "en", "five-six percent of mp three one.two.three"),
        ("007 12345678901", "en", "zero zero seven one two three four five six seven eight nine zero one"),
        ("1.234,5", "de", "eintausendzweihundertvierunddreißig Komma fünf"),
        ("1984", "fr", "mille neuf cent quatre-vingt-quatre"),
        ("-2,05 и 2 000", "ru", "минус два запятая ноль пять и две тысячи"),
        ("有21.05个", "zh", "有二十一点零五个"),
        ("२१ और 1,00,000", "hi", "इक्कीस और एक लाख"),
        ("Kaixo", "eu", "Kaixo"),
    ],
)
def test_numbers_are_spelled_in_their_language(text, language, spelled):
    assert spell_numbers(text, language) == spelled


def test_numbers_without_rules_are_refused_unless_kept():
    with pytest.raises(VocableError, match=r"text\.numbers=keep"):
        build_vocabulary(TextConfig("letters"), [("21 urte", "eu")], None)
    kept = build_vocabulary(TextConfig("letters", numbers="keep"), [("21 urte", "eu")], None)
    assert kept.decode(kept.read(["21"], "eu")[0]) == "21"


@pytest.mark.parametrize(
    ("text", "language", "labels", "spans"),
    [
        ("A well-known café.", "en", "sil a well known sp CAFE", [(1, 2), (2, 4), (5, 6)]),
        (
            "In 1908, 2 + 2",
            "en",
            "in one thousand nine hundred eight two plus 2",
            [(0, 1), (1, 6), (6, 7), (7, 8), (8, 9)],
        ),
        ("Twenty-one men", "en", "21 men", [(0, 1), (1, 2)]),
        ("Около 21 года", "ru", "около двадцати одного года", [(0, 1), (1, 3), (3, 4)]),
        ("你好，世界。", "zh", "你好 <sil> 世界", [(0, 0.5), (0.5, 1), (2, 2.5), (2.5, 3)]),
        ("Um pau", "pt", "um pau", [(0, 1), (1, 2)]),
    ],
)
def test_manifest_times_reach_the_written_words(text, language, labels, spans):
    timed = [(second, second + 1, label) for second, label in enumerate(labels.split())]
    assert time_words(split_words(text, language), timed, language) == spans


@pytest.mark.parametrize("labels", ["", "the 7", "the 7 dogs", "the eight cats", "the seven cats sat"])
def test_labels_of_another_text_are_refused(labels):
    timed = [(second, second + 1, label) for second, label in enumerate(labels.split())]
    with pytest.raises(VocableError, match="not this text"):
        time_words(["The", "7", "cats."], timed, "en")


def test_a_real_corpus_is_timed_and_its_held_out_text_is_read(speech, caplog):
    train, test = (
        [json.loads(line) for line in (speech / "arctic_slt" / name).read_text().splitlines()]
        for name in ["train.jsonl", "test.jsonl"]
    )
    for row in train + test:
        spans = time_words(split_words(row["text"], "en"), row["words"], "en")
        assert (spans[0][0], spans[-1][1]) == (row["words"][0][0], row["words"][-1][1])
        assert all(start < end for start, end in spans)
    pieces = english("sentencepiece", *(row["text"] for row in train), size=300)
    assert 250 < pieces.size <= 300

    def ids_of(rows):
        return {index for row in rows for ids in pieces.read(split_words(row["text"], "en"), "en") for index in ids}

    assert ids_of(test) <= ids_of(train) and not caplog.records


def test_every_word_is_read(vocabulary):
    for text, language in CORPUS:
        words = split_words(text, language)
        ids = vocabulary.read(words, language)
        assert ids == [vocabulary.read([word], language)[0] for word in words]
        assert all(word and max(word) < vocabulary.size and vocabulary.end_id not in word for word in ids)
    assert vocabulary.read(["21"], "en") == vocabulary.read(["twenty-one"], "en")
    assert vocabulary.read(["dog,"], "en") != vocabulary.read(["dog"], "en")


def test_written_text_comes_back(vocabulary):
    unseen = [("ZEBRA Ångström 4.50 ▁ 龘 😀", "en"), ("a <|endoftext|> </s> <unk> <|im_end|>", "en"), ("", "en")]
    writable = set(vocabulary.writable)
    assert vocabulary.end_id in writable
    for text, language in CORPUS + unseen:
        ids = vocabulary.write(text, language)
        assert vocabulary.decode([*ids, vocabulary.end_id]) == text
        assert set(ids) <= writable - {vocabulary.end_id}
    assert isinstance(vocabulary.decode(range(40)), str)


def test_a_vocabulary_survives_saving_moving_and_pickling(vocabulary, tmp_path):
    vocabulary.save(tmp_path / "first")
    for copy in [
        load_vocabulary(shutil.move(tmp_path / "first", tmp_path / "moved")),
        pickle.loads(pickle.dumps(vocabulary)),
    ]:
        assert (copy.size, copy.end_id, copy.writable) == (vocabulary.size, vocabulary.end_id, vocabulary.writable)
        for text, language in CORPUS:
            words = split_words(text, language)
            assert copy.read(words, language) == vocabulary.read(words, language)
            assert copy.write(text, language) == vocabulary.write(text, language)


@pytest.mark.parametrize("kind", ["letters", "sentencepiece", "phones"])
def test_building_ignores_order_and_takes_any_size_of_corpus(kind, tmp_path):
    for name, corpus in [("forward", CORPUS), ("backward", CORPUS[::-1])]:
        build_vocabulary(TextConfig(kind), iter(corpus), None).save(tmp_path / name)
    assert len({path.read_bytes() for path in tmp_path.glob("*/*")}) == 1
    assert english(kind, "").size and english(kind, "a", size=5).read(["A"], "en") and english(kind, "a").size


@pytest.mark.parametrize("kind", ["letters", "sentencepiece", "phones"])
def test_reading_ignores_case_and_unseen_punctuation(kind):
    capitals = english(kind, "IT IS US")
    assert capitals.read(["“It", "is", "us!”"], "en") == capitals.read(["IT", "IS", "US"], "en")


@pytest.mark.parametrize("kind", ["letters", "sentencepiece"])
def test_an_unseen_letter_is_refused(kind):
    for word, letter in [("café", "é"), ("a+", r"\+")]:
        with pytest.raises(VocableError, match=f"never had '{letter}'"):
            english(kind, "a cafe").read([word], "en")


def test_letters_heard_only_inside_pieces_are_warned_of(caplog):
    assert english("sentencepiece", *["seven nine"] * 20).read(["even"], "en")
    assert "text.kind=letters" in caplog.text


def test_an_unseen_phone_takes_its_nearest_form():
    phones = english("phones", "happy tip ship")
    (_, stress, _, _, short_i), (t, *_), (sh, *_) = phones.read(["happy", "tip", "ship"], "en")
    assert phones.read(["cheap"], "en")[0][:4] == [t, sh, stress, short_i]
    with pytest.raises(VocableError, match="'moon'"):
        phones.read(["moon"], "en")


def test_a_word_of_one_letter_is_not_read_as_its_name():
    phones = build_vocabulary(TextConfig("phones"), [("в доме", "ru")], None)
    assert len(phones.read(["в"], "ru")[0]) == 1


@pytest.mark.parametrize(
    ("text", "language"),
    [("hello", "ru"), ("привет", "en"), ("中", "de"), ("𠮷", "zh"), ("漢字", "ja"), ("ดี", "th"), ("a", "yo")],
)
def test_phones_never_come_from_another_language(text, language):
    with pytest.raises(VocableError, match=r"text\.kind=letters"):
        build_vocabulary(TextConfig("phones"), [(text, language)], None)


def test_phones_are_the_same_from_many_threads():
    alone, shared = (build_vocabulary(TextConfig("phones"), CORPUS, None) for _ in range(2))
    jobs = [([word], language) for text, language in CORPUS for word in split_words(text, language)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda job: shared.read(*job), jobs)) == [alone.read(*job) for job in jobs]


def test_bad_folders_are_refused(tmp_path):
    with pytest.raises(VocableError, match="Cannot read"):
        load_vocabulary(tmp_path)
    (tmp_path / "vocabulary.json").write_text("{}")
    with pytest.raises(VocableError, match="is damaged"):
        load_vocabulary(tmp_path)
