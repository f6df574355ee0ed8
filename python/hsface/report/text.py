"""Users' text, made fit to show. This module is light, so the command's help can import it."""

import unicodedata

# These reverse the text that follows them, so a name could rewrite the rest of its line.
_DIRECTIONS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def plain(value: object) -> str:
    """The text, with escapes for control codes, which a terminal would obey, and stray bytes."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(
        ascii(letter)[1:-1]
        if unicodedata.category(letter) in ("Cc", "Cs", "Cn") or letter in _DIRECTIONS
        else letter
        for letter in text
    )


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun, as in "1 band" and "1,200 bands"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def short(wavelength: float) -> str:
    """A wavelength to a tenth of a nanometre, or as many digits as a small number needs."""
    return f"{round(wavelength, 1 if wavelength >= 100 else 4):g}"
