"""Escaping of untrusted text, such as file names and labels, for terminals and spreadsheets."""

import re
import unicodedata

_BIDI_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
_XML_NONCHARACTERS = frozenset("\ufffe\uffff")
# A spreadsheet that splits at semicolons starts a cell after each one, even inside CSV quotes.
_FORMULA_START = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[-+=@\uff0b\uff0d\uff1d\uff20])")


def escape_control_characters(text: object) -> str:
    """Return `text` as one line, with control characters replaced by backslash escapes."""
    line = str(text)
    if line.isprintable():
        return line
    return "".join(ascii(char)[1:-1] if _is_control_character(char) else char for char in line)


def escape_spreadsheet_cell(text: object) -> str:
    """Insert an apostrophe wherever a spreadsheet could read a formula in `text`."""
    return _FORMULA_START.sub("'", escape_control_characters(text))


def _is_control_character(char: str) -> bool:
    return (
        char in _BIDI_CONTROLS
        or char in _XML_NONCHARACTERS
        or unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp")
    )
