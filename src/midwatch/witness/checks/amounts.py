"""Whether two systems hold the same value, however each of them writes it."""

import re
import unicodedata
from datetime import date
from decimal import Decimal, DecimalException

from midwatch.witness.checks import instants

_SIGN = r"[$\u00a3\u00a5\u20ac\u20b9]?"
_AMOUNT = re.compile(rf"([+-]?) ?({_SIGN}) ?([+-]?)([\d.,' ]+(?:[eE][+-]?\d{{1,3}})?) ?({_SIGN})")
_FORMS = (  # and the decimal mark of each
    (re.compile(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"), "."),
    (re.compile(r"[1-9]\d{0,2}(([' ])\d{3}(\2\d{3})*|(,\d{2,3})*,\d{3})(\.\d+)?"), "."),
    (re.compile(r"(\d+|[1-9]\d{0,2}([.' ])\d{3}(\2\d{3})*)(,\d+)?"), ","),
)
_MOST_CHARS = 200
# The minus sign, the Swiss apostrophe, and full-width forms. NFKC would make 102 of 10².
_PLAIN = {0x2212: "-", 0x2019: "'", 0xFFE5: "\u00a5"} | {n + 0xFEE0: chr(n) for n in range(33, 127)}
_TRUTHS = {"true": "1", "false": "0"}


class Ambiguous(ValueError):
    pass


def canonical(value: object) -> str:
    """As a key: 10 and "10" are one, but "007" is not 7."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() | Decimal():
            exact = Decimal(str(value))
            whole = exact.is_finite() and exact.adjusted() < 40 and exact == int(exact)
            return str(int(exact) if whole else exact)
        case bytes():
            return value.hex()
        case date():
            return value.isoformat()
    return unicodedata.normalize("NFC", str(value)).replace("\u00a0", " ").strip()


def same(left: str, right: str) -> bool:
    """Of two canonical texts. Numbers are compared exactly, with no rounding and no tolerance."""
    if left == right:
        return True
    left, right = (_TRUTHS.get(text.lower(), text) for text in (left, right))
    ours, theirs = _amount(left), _amount(right)
    if ours and theirs:
        return ours[0] == theirs[0] and len({ours[1], theirs[1]} - {""}) < 2
    return (
        not (ours or theirs)
        and (at := instants.parse(left)) is not None
        and at == instants.parse(right)
    )


def _amount(text: str) -> tuple[Decimal, str] | None:
    """The number, and its currency's sign if it has one."""
    if len(text) > _MOST_CHARS:
        return None
    spelled = " ".join(text.translate(_PLAIN).split())
    spelled = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", spelled)  # as accountants write a debit
    if not (found := _AMOUNT.fullmatch(spelled)):
        return None
    digits, sign = found[4].strip(), found[1] + found[3]
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", digits):
        raise Ambiguous(f"{text} may be {digits.replace(',', '')} or {digits.replace(',', '.')}")
    for form, mark in _FORMS:
        if form.fullmatch(digits):
            bare = re.sub(rf"[^\deE+{mark}-]", "", digits).replace(",", ".")
            try:
                return Decimal(sign + bare), found[2] or found[5]
            except DecimalException:
                return None
    return None
