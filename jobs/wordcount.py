"""Count words. A word is a run of letters with their accents and vowel signs, and case matters."""

import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from mapducer import Batch, job_parser, mapducer

# Turns ASCII digits and punctuation into spaces, and leaves the bytes of other scripts alone.
SPACED = bytes(byte if byte > 127 or chr(byte).isalpha() else 32 for byte in range(256))
# Persian and Indic words may hold the joiners U+200C and U+200D.
NOT_WORD = r"[^\pL\pM\x{200C}\x{200D}]+"


def passages(handle):
    """A file's text, a megabyte of whole lines at a time, with one spelling for each accented letter."""
    while text := handle.read(1 << 20) + handle.readline():
        yield unicodedata.normalize("NFC", text)


def count_words(text):
    """Yields columns of words and their counts. Arrow does the work, so no word becomes a Python object."""
    spaced = text.encode().translate(SPACED).decode()
    pieces, counts = pc.ascii_split_whitespace(pa.array([spaced])).flatten().value_counts().flatten()
    plain = pc.ascii_is_alpha(pieces)
    yield pieces.filter(plain), counts.filter(plain)
    # Only the other distinct pieces need a regular expression, which is far slower.
    pieces, counts = pieces.filter(pc.invert(plain)), counts.filter(pc.invert(plain))
    split = pc.split_pattern_regex(pieces, NOT_WORD)
    words, counts = split.flatten(), counts.take(split.value_parent_indices())
    has_letter = pc.match_substring_regex(words, r"\pL")
    yield words.filter(has_letter), counts.filter(has_letter)


def mapfunc(path, handle):
    for text in passages(handle):
        for words, counts in count_words(text):
            yield Batch(words, counts)


if __name__ == "__main__":
    mapducer(mapfunc, "sum", **vars(job_parser(__doc__).parse_args()))
