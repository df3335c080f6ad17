"""Whatever a check is given, it reads the right value or says why not."""

import codecs
import csv
import io
import json
from contextlib import suppress
from decimal import Decimal
from encodings.aliases import aliases

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midwatch.core.errors import ConfigError
from midwatch.witness.checks import amounts, tables, texts
from midwatch.witness.checks.base import CannotTell
from midwatch.witness.checks.probe import Fault
from midwatch.witness.paging import routes
from tests.support.checks import Watched, codes

few = settings(max_examples=25)


def soup(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=14).map("".join)


@few
@given(soup(*'{}[]",;:\n\r\t\0 ', "id", '"id"', '{"id":1}', "1e999", "null", "next", "\ufeff"))
def test_any_text_is_records_or_a_named_fault(text):
    with suppress(Fault, CannotTell):
        assert all(isinstance(record, dict) for record in tables.from_text(text, None, ["id"]))


@few
@given(
    st.lists(st.tuples(st.integers().map(str), soup(*'aé語",;|\t\n ').map(str.strip)), min_size=1),
    st.sampled_from([*",;\t|", "json", "lines"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
)
def test_records_are_read_back_however_they_were_saved(rows, form, encoding):
    records, file = [{"id": key, "note": note} for key, note in rows], io.StringIO()
    if form == "json":
        json.dump({"rows": records}, file, indent=1)
    elif form == "lines":
        file.writelines(json.dumps(record, ensure_ascii=False) + "\r\n" for record in records)
    else:
        csv.writer(file, delimiter=form).writerows([["Report"], [], ["ID", "Note"], *rows])
    text = texts.decode(file.getvalue().encode(encoding))
    assert list(tables.from_text(text, None, ["id", "note"])) == records


@few
@given(
    st.decimals(-(10**12), 10**12, places=2),
    st.sampled_from([",.", ".,", " ,", "'.", "\u202f,", "\uff0c\uff0e"]),
    st.sampled_from(["-{}", "({})", "{}-", "\u2212{} €", "-${}"]),
)
def test_an_amount_equals_itself_in_any_spelling_and_not_its_neighbour(amount, marks, debit):
    written = f"{abs(amount):,}".translate(str.maketrans(",.", marks))
    written = amounts.canonical(debit.format(written) if amount < 0 else written)
    assert amounts.same(written, amounts.canonical(amount))
    assert not amounts.same(written, amounts.canonical(amount + Decimal("0.01")))


@few
@given(*[soup(*"0159.,-+ ()$e'", "000", "2027-01-15", "true")] * 2)
def test_any_two_values_compare_the_same_both_ways(left, right):
    with suppress(amounts.Ambiguous):
        assert amounts.same(left, right) == amounts.same(right, left)


@few
@given(soup(*'<>/!-[&#;"= x9', "<![", "<!--", "script", "CDATA[", "&#x"))
def test_any_markup_gives_words(html):
    assert texts.words(html) == " ".join(texts.words(html).split())


def test_no_charset_that_a_server_names_breaks_a_page():
    for charset in {*aliases.values(), "idna", "punycode", "unicode_escape", "undefined", "\0"}:
        assert texts.decode(b"<p>sold out \\x \xff", charset).startswith("<p>sold out ")


@pytest.mark.parametrize(
    "text",
    [
        '<?xml version="1.0" encoding="utf-16"?><a>Zoë</a>',
        '{"page": "<meta charset=shift_jis>", "by": "Zoë"}',
        "\0\0\0\0\0Zoë",
    ],
)
def test_utf_8_is_not_taken_for_what_it_mentions(text):
    assert texts.decode(text.encode()) == texts.decode(codecs.BOM_UTF8 + text.encode()) == text


async def test_a_file_is_read_in_the_encoding_that_is_given(tmp_path, clock):
    def watch(encoding):
        keys = f'kind = "file"\npath = "f"\nencoding = "{encoding}"\n'
        return Watched(tmp_path, clock, keys + "expect = \"text.contains('完成')\"")

    (tmp_path / "f").write_bytes("编号,状态\n甲,完成\n".encode("gbk"))
    (tmp_path / "g").write_text("编号,状态\n甲,完成\n", "utf-8")
    assert (await watch("GBK")()).verdict == "ok"
    assert codes(await watch("utf-8")()) == ["malformed"]
    with pytest.raises(ConfigError, match="name of an encoding"):
        watch("ANSI-ish")
    keys = 'key = "编号"\nvalue = "状态"'
    sides = f'[left]\npath = "f"\nencoding = "gbk"\n{keys}\n[right]\npath = "g"\n{keys}'
    assert (await Watched(tmp_path, clock, f'kind = "reconcile"\n{sides}')()).verdict == "ok"


def test_a_spreadsheet_is_said_to_be_no_text():
    with pytest.raises(Fault, match="not text"):
        list(tables.from_text(texts.decode(b"PK\3\4\x14\0\6\0\x08\0\xff"), None, ["id"]))


@pytest.mark.parametrize("name", ["बैकअप", "สำรองข้อมูล", "cafe\u0301", "备份"])
def test_a_check_is_named_in_any_script(tmp_path, name):
    keys = f'name = "{name}"\nkind = "file"\npath = "f"'
    assert Watched(tmp_path, None, keys).check.name == name


def test_a_password_that_breaks_its_url_is_not_quoted(tmp_path):
    with pytest.raises(ConfigError, match="must be an address") as refusal:
        Watched(tmp_path, None, 'kind = "http"\nurl = "http://me:hunter2/x@127.0.0.1/"')
    assert "hunter2" not in str(refusal.value)


@few
@given(
    st.sampled_from(["telegram", "alertmanager+http", "pagerduty+https", "ntfy", "tgram"]),
    soup(*"/:@?[]%.=-", "1", "99999", "host", "api_url=", "http://", "\u2100"),
)
def test_any_url_is_a_route_or_is_refused_without_being_quoted(scheme, rest):
    try:
        assert routes.parse(f"{scheme}://me:hunter2{rest}").shown.startswith(scheme)
    except ValueError as error:
        assert "hunter2" not in str(error)
