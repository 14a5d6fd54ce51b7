"""Word counts for a mixture of multinomials, and the words that describe its clusters."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from probkit._input import validation
from probkit._utils.arrays import FloatArray
from probkit.families import Multinomial
from probkit.mixture import Mixture

__all__ = ["count_words", "read_counts", "top_words", "word_scores"]

#: The largest sentence number that a file may hold.
MAX_SENTENCES = 200_000_000

_SEPARATORS = str.maketrans(',;"', "   ")
_NUMBERED_WORD = re.compile(r'\s*"?([0-9]{1,18})(?:\.0+)?"?(?: *[,;\t]| )(.*)')
_THIRD_COLUMN = re.compile(r'[^,;\t]*([,;\t]) *(?:"(?:[^"]|"")+"|[^"].*?)\1(.*)')
_CSV_QUOTED = re.compile(r'"((?:[^"]|"")+)"\s*')
#: What a header may call each column of counts. The first match decides, so "word count" is a count.
_COLUMN_PATTERNS = {
    "count": re.compile("count|freq|occurrence|^(n|tf|value)$"),
    "sentence": re.compile("sent|doc|utterance|^(line|row|text)"),
    "word": re.compile("word|term|token|vocab|^col(umn)?$"),
}
#: Typographic apostrophes become ASCII. Soft hyphens, byte-order marks and directional marks are dropped.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u02bc\uff07\u200b", "'''' ", "\u00ad\ufeff\u200e\u200f\u2060")


def read_counts(
    counts: str | PathLike[str], words: str | PathLike[str]
) -> tuple[sparse.csr_array, list[str]]:
    """Read a matrix of word counts and its vocabulary from two UTF-8 text files.

    Sentences and words are numbered from 1, and lines may come in any order. Either file may have a header.

    Parameters
    ----------
    counts : str or path-like
        Lines of "sentence, word, count", or in the order of the header. Counts of the same pair are added.
    words : str or path-like
        Lines of "number, word".

    Returns
    -------
    counts : sparse array of shape (n_sentences, n_words)
    vocabulary : list of str
    """
    vocabulary = _read_vocabulary(words)
    text = _read_text(counts)
    line_numbers, lines = _find_data_lines(text.translate(_SEPARATORS), counts)
    triples = _parse_triples(lines)
    if triples is None:
        low, high = 0, len(lines)
        while high - low > 1:  # Bisect for the first line that does not parse.
            middle = (low + high) // 2
            low, high = (low, middle) if _parse_triples(lines[low:middle]) is None else (middle, high)
        line_text = text.split("\n")[line_numbers[low] - 1]
        raise ValueError(
            f"{counts}, line {line_numbers[low]}: expected 'sentence, word, count'; found {line_text[:80]!r}."
        )
    sentence, word, count = triples.T[_find_column_order(_read_header(text, line_numbers[0]), counts)]
    for values, valid, rule in (
        (
            sentence,
            _is_positive_integer(sentence, MAX_SENTENCES),
            f"sentences are numbered from 1 to {MAX_SENTENCES:,}",
        ),
        (
            word,
            _is_positive_integer(word, len(vocabulary)),
            f"{words} numbers its words from 1 to {len(vocabulary)}",
        ),
        (count, _is_positive_integer(count + 1, 2**53), "a count is a non-negative integer"),
    ):
        if not valid.all():
            row = valid.argmin()
            raise ValueError(f"{counts}, line {line_numbers[row]}: found {values[row]:.15g}, but {rule}.")
    indices = sentence.astype(np.int32) - 1, word.astype(np.int32) - 1
    matrix = sparse.csr_array((count.astype(np.int64), indices), shape=(int(sentence.max()), len(vocabulary)))
    return matrix, vocabulary


def _read_text(path: str | PathLike[str]) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}); save it as UTF-8.") from None


def _find_data_lines(text: str, path: str | PathLike[str]) -> tuple[Sequence[int], list[str]]:
    """Return the numbers and texts of the lines that are neither blank nor a header, which has no digits."""
    lines = text.split("\n")
    line_numbers = [number for number, line in enumerate(lines, 1) if line.strip(" \t,;")]
    if line_numbers and not re.search("[0-9]", lines[line_numbers[0] - 1]):
        del line_numbers[0]
    if not line_numbers:
        raise ValueError(f"{path} has no data.")
    return line_numbers, [lines[number - 1] for number in line_numbers]


def _read_header(text: str, first_data_line: int) -> list[str]:
    """Return the lower-cased column names above `first_data_line`, or [] if there is no header."""
    header = " ".join(text.split("\n", first_data_line - 1)[:-1]).lower().replace('"', "")
    names = [name.strip() for name in re.split("[,;\t]", header) if name.strip()]
    return names[0].split() if len(names) == 1 else names


def _find_column_order(names: list[str], path: str | PathLike[str]) -> list[int]:
    """Return the indices of the sentence, word and count columns. Two names determine the third."""
    if not names:
        return [0, 1, 2]
    roles = [
        next((role for role, pattern in _COLUMN_PATTERNS.items() if pattern.search(name)), None)
        for name in names
    ]
    unnamed = [role for role in _COLUMN_PATTERNS if role not in roles]
    if len(names) != 3 or len(unnamed) > 1 or len(unnamed) != roles.count(None):
        raise ValueError(
            f"{path}: the header {names} does not identify the columns. Name them 'sentence', 'word' and "
            "'count', in any order, or remove the header to read them in that order."
        )
    return [roles.index(role if role in roles else None) for role in ("sentence", "word", "count")]


def _parse_triples(lines: list[str]) -> FloatArray | None:
    try:
        triples = np.loadtxt(lines, comments=None, ndmin=2)
    except ValueError:
        return None
    return triples if triples.shape == (len(lines), 3) else None


def _is_positive_integer(values: FloatArray, maximum: int) -> Any:
    return (values >= 1) & (values <= maximum) & (values == np.floor(values))


def _read_vocabulary(path: str | PathLike[str]) -> list[str]:
    words_by_number: dict[int, str] = {}
    text = _read_text(path)
    line_numbers, lines = _find_data_lines(text, path)
    names = _read_header(text, line_numbers[0])
    word_indices = [index for index, name in enumerate(names) if name in ("word", "term", "token")]
    if word_indices and len(names) > 1 and 1 not in word_indices:
        raise ValueError(
            f"{path}: the header is {names}, but the columns must be 'number, word', in that order."
        )
    # One word may hold a separator. If every word does, it delimits a third column.
    if len(lines) > 1 and all(matches := list(map(_THIRD_COLUMN.fullmatch, lines))):
        lines = [match.string[: match.start(2) - 1] for match in matches if match]
    for line_number, line in zip(line_numbers, lines, strict=True):
        match = _NUMBERED_WORD.fullmatch(line)
        if not match or not match[2].strip():
            raise ValueError(f"{path}, line {line_number}: expected 'number, word'; found {line[:80]!r}.")
        number, quoted = int(match[1]), _CSV_QUOTED.fullmatch(match[2])
        if number == 0 or number in words_by_number:
            problem = f"number {number} is used twice" if number else "words are numbered from 1, not 0"
            raise ValueError(f"{path}, line {line_number}: {problem}.")
        words_by_number[number] = (quoted[1].replace('""', '"') if quoted else match[2]).strip()
    if missing_numbers := set(range(1, len(words_by_number) + 1)) - words_by_number.keys():
        raise ValueError(
            f"{path} has no word numbered {min(missing_numbers)}, "
            f"though its numbers go up to {max(words_by_number)}."
        )
    return [words_by_number[number] for number in sorted(words_by_number)]


def count_words(
    sentences: Iterable[str], token_pattern: str | None = None, lowercase: bool = True
) -> tuple[sparse.csr_array, list[str]]:
    """Count the words of each sentence, after normalising it to Unicode NFC.

    Parameters
    ----------
    sentences : iterable of str
        One string for each row of the result.
    token_pattern : str, optional
        A regular expression that matches a word. By default a word includes its combining marks and inner
        apostrophes, typographic apostrophes become ASCII, and a punctuation mark is a word too.
    lowercase : bool, default=True
        Whether to convert the sentences to lower case.

    Returns
    -------
    counts : sparse array of shape (n_sentences, n_words)
    vocabulary : list of str
    """

    def normalize_sentence(sentence: str) -> str:
        if token_pattern is None and not sentence.isascii():
            sentence = sentence.translate(_TYPOGRAPHY)
        return unicodedata.normalize("NFC", sentence.lower() if lowercase else sentence)

    pattern = _build_token_pattern() if token_pattern is None else token_pattern
    counter = CountVectorizer(token_pattern=pattern, preprocessor=normalize_sentence, lowercase=False)
    return sparse.csr_array(counter.fit_transform(sentences)), counter.get_feature_names_out().tolist()


@cache
def _build_token_pattern() -> str:
    r"""Build the default pattern. `\w` excludes combining marks and joiners, and `re` has no `\p{M}`."""
    characters = map(chr, chain(range(0x20000), range(0xE0000, 0xE1000)))  # The planes that have marks.
    marks = "".join(mark for mark in characters if unicodedata.category(mark).startswith("M"))
    # The lookahead avoids a linear search of the class for ASCII characters.
    mark = rf"(?=[^\x00-\x7f])[{marks}\u200c\u200d]"
    word = rf"\w+(?:{mark}\w*)*"
    return rf"{word}(?:'{word})*|[^\w\s](?:{mark})*"


def word_scores(mixture: Mixture, counts: Any, by: str = "probability") -> FloatArray:
    """Score how well each word describes each component.

    Parameters
    ----------
    mixture : Mixture
        A mixture of `Multinomial`.
    counts : array-like or sparse array of shape (n_sentences, n_words)
        Word counts.
    by : {"probability", "association"}, default="probability"
        "probability" is P(word given component). "association" is P(component given word), smoothed by
        adding two to each of the word's expected counts.

    Returns
    -------
    ndarray of shape (n_components, n_words)
    """
    family = mixture._get_parameters().components
    if not isinstance(family, Multinomial):
        raise TypeError(f"word scores need a mixture of Multinomial; got one of {type(family).__name__}.")
    if validation.validate_option(by, "by", ("probability", "association")) == "probability":
        return family.probs
    smoothed = family.get_expected_counts(mixture.expected_statistics(counts)) + 2
    return smoothed / smoothed.sum(axis=0)


def top_words(
    mixture: Mixture, counts: Any, vocabulary: Sequence[str], n: int = 20, by: str = "probability"
) -> list[list[str]]:
    """List each component's highest-scoring words, best first.

    Parameters
    ----------
    mixture : Mixture
        A mixture of `Multinomial`.
    counts : array-like or sparse array of shape (n_sentences, n_words)
        Word counts.
    vocabulary : sequence of str
        The word of each column.
    n : int, default=20
        The number of words for each component.
    by : {"probability", "association"}, default="probability"
        The score, as in `word_scores`.

    Returns
    -------
    list of list of str
    """
    scores = word_scores(mixture, counts, by)
    if len(vocabulary) != scores.shape[1]:
        raise ValueError(
            f"the vocabulary has {len(vocabulary)} words, but the mixture has {scores.shape[1]}."
        )
    words, best = (
        list(vocabulary),
        np.argsort(-scores, axis=1, kind="stable")[:, : validation.validate_integer(n, "n")],
    )
    return [[words[word] for word in row] for row in best]
