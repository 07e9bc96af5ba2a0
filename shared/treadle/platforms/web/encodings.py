"""The encoding that a page declares, in the order that browsers believe."""

import codecs
import re
from contextlib import suppress

from treadle.platforms.web.http import Answer

HEAD_BYTES = 16_384  # the standard asks for the first 1,024, and many pages miss that
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
_META = re.compile(rb"""<meta\s[^<>]*?\bcharset\s*=["'\s]*([\w.:-]+)""", re.IGNORECASE)
# Pages that name the first are written in the second, which holds it.
_WIDER = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932"}
# Python knows these, and no browser does. Punycode takes time in the square of a page's length.
_NOT_FOR_PAGES = ("punycode", "idna", "unicode-escape", "raw-unicode-escape", "utf-7")


def encoding_of(answer: Answer, is_html: bool) -> str:
    """Raises LookupError if the header names one that is not known."""
    for mark, encoding in _MARKS.items():
        if answer.body.startswith(mark):
            return encoding
    if answer.charset:
        return _codec(answer.charset)
    if is_html and (meta := _META.search(_COMMENT.sub(b"", answer.body[:HEAD_BYTES]))):
        with suppress(LookupError, ValueError):
            # It was just read as ASCII, so it is not in UTF-16, whatever it says.
            if b"<meta".decode(encoding := _codec(meta[1].decode())) == "<meta":
                return encoding
    return "utf-8"


def _codec(label: str) -> str:
    if (name := codecs.lookup(label).name) in _NOT_FOR_PAGES:
        raise LookupError(label)
    return _WIDER.get(name, name)
