import itertools

import numpy as np
import pytest

import probkit as pk

COUNTS = "1, 1, 2\n1, 3, 1\n3, 2, 1\n3, 4, 5\n"
WORDS = '1, drum\n2, ,\n3, "\n4, café\n'


def read(directory, counts=COUNTS, words=WORDS, encoding="utf-8"):
    (directory / "counts.txt").write_bytes(counts.encode(encoding))
    (directory / "words.txt").write_bytes(words.encode(encoding))
    matrix, vocabulary = pk.text.read_counts(directory / "counts.txt", directory / "words.txt")
    return matrix.toarray().tolist(), vocabulary


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        (COUNTS, WORDS),
        ("\ufeffsentence, word, count\n" + COUNTS, "\ufeffnumber, word\n" + WORDS),
        ("\ufeff" + COUNTS.strip(), "\ufeff" + WORDS.strip()),
        (
            "\n" + COUNTS.replace("\n", "\r\n\r\n") + ",,\r\n",
            "\n" + WORDS.replace("\n", "\r\n \r\n") + ",\r\n",
        ),
        (COUNTS.replace(", ", ";"), '1;drum\n2;,\n3;""""\n4;café\n'),
        (COUNTS.replace(", ", "\t"), '"4","café"\n"1","drum"\n"2",","\n"3",""""\n'),
        (COUNTS.replace("3, 4, 5", "3, 4, 2\n3.0, 4.0, 3.0"), WORDS),
        (COUNTS.replace("\n", ",\n"), '1.0,drum,\n2.0,",",\n3.0,"""",\n4.0,café,\n'),
        (COUNTS, '1;drum;12\n2;,;9\n3;"""";1\n4;café;1\n'),
    ],
)
def test_file_format_variants_give_the_same_counts(tmp_path, counts, words):
    assert read(tmp_path, counts, words) == (
        [[2, 0, 1, 0], [0, 0, 0, 0], [0, 1, 0, 5]],
        ["drum", ",", '"', "café"],
    )


@pytest.mark.parametrize(
    ("counts", "words", "message"),
    [
        (COUNTS + "\n4, 1\n", WORDS, "counts.txt, line 6: expected .* found '4, 1'"),
        ("1, 1, x\n" + COUNTS, WORDS, "counts.txt, line 1: expected"),
        (COUNTS + "0, 1, 1\n", WORDS, "line 5: found 0, but sentences are numbered from 1"),
        (COUNTS + "1e15, 1, 1\n", WORDS, "line 5: .* sentences are numbered"),
        (COUNTS + "1, 5, 1\n", WORDS, "line 5: found 5, but .*words.txt numbers its words from 1 to 4"),
        (COUNTS + "1, 1, -1\n", WORDS, "line 5: found -1, but a count"),
        ("\n", WORDS, "counts.txt has no data"),
        (COUNTS, WORDS + "horse\n", "words.txt, line 5: expected 'number, word'"),
        (COUNTS, WORDS + "2, horse\n", "line 5: number 2 is used twice"),
        (COUNTS, WORDS + "9, horse\n", "no word numbered 5"),
    ],
)
def test_a_malformed_line_is_named(tmp_path, counts, words, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, counts, words)


def test_another_encoding_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="not UTF-8"):
        read(tmp_path, encoding="cp1252")


def test_top_words_follow_their_definitions():
    counts, vocabulary = pk.text.count_words(
        ["The cat, the cat.", "the dog's bone", "The bone.", "the the cat"] * 5
    )
    assert vocabulary == [",", ".", "bone", "cat", "dog's", "the"]
    model = pk.Mixture(pk.Multinomial(pseudocount=0.1), 2, random_state=0).fit(counts)
    expected = (counts.T @ model.predict_proba(counts)).T
    association = (expected + 2) / (expected.sum(axis=0) + 2 * 2)
    np.testing.assert_allclose(pk.text.word_scores(model, counts, "association"), association)
    assert pk.text.top_words(model, counts, vocabulary, n=1) == [["the"], ["the"]]
    assert sorted(pk.text.top_words(model, counts, vocabulary, n=1, by="association")) == [["bone"], ["cat"]]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize(
    "names", [("sentence", "word", "count"), ('"docID"', '"Term"', '"Word count"'), ("id", "word_id", "n")]
)
def test_count_columns_are_read_by_their_header(tmp_path, names, order):
    rows = [names, *(line.split(", ") for line in COUNTS.splitlines())]
    counts = "\n".join(",".join(row[index] for index in order) for row in rows)
    assert read(tmp_path, counts)[0] == [[2, 0, 1, 0], [0, 0, 0, 0], [0, 1, 0, 5]]


@pytest.mark.parametrize(
    ("counts", "words", "message"),
    [
        ("Wort,Satz,Anzahl\n" + COUNTS, WORDS, "does not identify the columns"),
        ("word,word,count\n" + COUNTS, WORDS, "does not identify the columns"),
        (COUNTS, "number,count,word\n1,7,a\n2,5,b\n3,2,c\n4,1,d\n", "must be 'number, word'"),
    ],
)
def test_a_header_that_could_be_misread_is_rejected(tmp_path, counts, words, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, counts, words)


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("नमस्ते दुनिया", {"नमस्ते": 1, "दुनिया": 1}),
        ("வணக்கம் உலகம்!", {"வணக்கம்": 1, "உலகம்": 1, "!": 1}),
        ("caf\u00e9 CAFE\u0301", {"caf\u00e9": 2}),
        ("don\u2019t don't don\u02bct", {"don't": 3}),
        ("co\u00adoperate cooperate", {"cooperate": 2}),
        ("\u0645\u06cc\u200c\u0631\u0648\u0645", {"\u0645\u06cc\u200c\u0631\u0648\u0645": 1}),
    ],
)
def test_words_are_counted_in_any_script_and_normal_form(sentence, expected):
    counts, vocabulary = pk.text.count_words([sentence])
    assert dict(zip(vocabulary, counts.toarray()[0], strict=True)) == expected
