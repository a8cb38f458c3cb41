"""Turns a file's bytes into UTF-8, and says which encoding was assumed."""

import codecs
import re

import chardetng_py

from holdout_guard.data.files.options import Unclear, by_flag
from holdout_guard.errors import Argument, BadInput

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    codecs.BOM_UTF8: "UTF-8",
}
_PYTHON_CODECS = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "GBK": "gb18030", "Big5": "cp950"}
"""By these names the detector means Windows' extensions, which Python names differently."""
_WESTERN_DOMAIN = b"de"
"""Makes the detector prefer Windows-1252 in a close call. Without it, £5 is read as Ł5."""
_MULTIBYTE = {*_PYTHON_CODECS, "EUC-JP"}
"""In these encodings a short word is often valid UTF-8 by chance."""
_SURELY_UTF8 = re.compile(r"[\xc0-\xff\u2010-\u20ac]|[^\0-\x7f]{3}")
"""What one-byte text does not form by chance: Western letters or signs, or a run of three."""
_SAMPLE_BYTES = 2**16
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x19]")


def as_utf8(content: bytes, given: str | None) -> tuple[bytes, list[str]]:
    """Return the text as UTF-8 without a byte-order mark, and a note on any other encoding.

    `given` is the encoding that the user named. Raises `BadInput` if the bytes do not fit it.
    """
    encoding = given or _marked_encoding(content)
    if encoding in (None, "UTF-8") and _is_utf8(content):  # A large file need not be decoded.
        marks = re.match(rb"(?:\xef\xbb\xbf)+", content)
        return content[marks.end() if marks else 0 :].rstrip(b"\x1a"), []
    guessed = encoding is None
    if guessed:
        encoding = chardetng_py.detect(content, tld=_WESTERN_DOMAIN)
        _require_one_encoding(content, encoding)
    assert encoding is not None
    try:
        text = content.decode(_PYTHON_CODECS.get(encoding, encoding) if guessed else encoding)
    except LookupError:
        raise BadInput(
            f"{encoding!r} is not the name of an encoding. Try ",
            Argument("encoding", "cp1252"),
            ".",
        ) from None
    except UnicodeError as error:
        advice = by_flag("Name its encoding with --encoding.")
        raise Unclear(f"it is not {encoding} throughout ({error}). ", advice) from None
    notes = []
    if guessed:
        name = encoding.replace("windows", "Windows")
        notes.append(
            f"the encoding {name} (a guess; --encoding names another), in which it has "
            f"{_first_word_beyond_ascii(text)!r}"
        )
    elif not given and encoding != "UTF-8":
        notes.append(encoding)
    return text.lstrip("\ufeff").rstrip("\x1a").encode(), notes


def require_text(content: bytes) -> None:
    """Raise `BadInput` if the content begins with binary data.

    Text has a byte-order mark, or at most 1% control bytes in its first 64 KiB. Compressed data has
    about 8%, and one stray control byte is always allowed.
    """
    start = content[:_SAMPLE_BYTES]
    if _marked_encoding(start) or len(_CONTROL_BYTE.findall(start)) <= max(1, len(start) / 100):
        return
    raise BadInput(
        "it is not CSV, TSV, JSON Lines, ARFF, Parquet or a workbook. Save it as one of those. "
        "If it is UTF-16 without a byte-order mark, its encoding must be named. ",
        by_flag("Give --encoding utf-16-le or --encoding utf-16-be."),
    )


def _require_one_encoding(content: bytes, guess: str) -> None:
    """Raise `Unclear` if some lines are UTF-8 and others are not, as after appending to a file."""
    utf8: list[int] = []
    others: list[int] = []
    lines = content.splitlines()
    for number, line in enumerate(lines, start=1):
        if not line.isascii():
            (utf8 if _is_utf8(line) else others).append(number)
    if len(utf8) < len(others):
        if guess in _MULTIBYTE:
            return
        utf8 = [number for number in utf8 if _SURELY_UTF8.search(lines[number - 1].decode())]
    if utf8:
        raise Unclear(
            f"it mixes encodings: line {utf8[0]:,} is UTF-8, and line {others[0]:,} is not. Save "
            "all of its lines as UTF-8. ",
            by_flag("If it has one encoding after all, name that with --encoding."),
        )


def _marked_encoding(content: bytes) -> str | None:
    """Return the encoding that the content's byte-order mark names, or None without one."""
    return next(
        (name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark)), None
    )


def _is_utf8(content: bytes) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(content), _SAMPLE_BYTES):
            decoder.decode(content[start : start + _SAMPLE_BYTES])
        decoder.decode(b"", final=True)
    except UnicodeError:
        return False
    return True


def _first_word_beyond_ascii(text: str) -> str:
    """Return a word by which the user can tell whether the encoding was guessed rightly."""
    found = re.search(r"[^\0-\x7f]", text)
    start = max(0, found.start() - 15) if found else 0
    words = re.split(r'[ \t\r\n,;|"]', text[start : start + 30])
    return next((word for word in words if not word.isascii()), "")
