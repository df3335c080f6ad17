"""Changing one key of somebody else's file, and nothing more."""

import codecs
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midwatch.core.errors import ConfigError
from midwatch.homes import documents

KEY = ("a", "b", "c")
ALIASES = b"a0: &a0 {x: 1}\n" + b"".join(
    b"a%d: &a%d {<<: [*a%d, *a%d]}\n" % (n + 1, n + 1, n, n) for n in range(60)
)


def read(tmp_path, format, text):
    (path := tmp_path / "file").write_bytes(text if isinstance(text, bytes) else text.encode())
    return documents.read(path, format)


@pytest.mark.parametrize(
    ("format", "before", "after"),
    [
        ("yaml", "# only this", '# only this\na:\n  b:\n    c: "v"\n'),
        ("yaml", "a:  # é\r\n    x: 1\r\n", 'a:  # é\r\n    b:\r\n      c: "v"\r\n    x: 1\r\n'),
        ("yaml", "a:\n  b: ~  # none\nz: 1\n", 'a:\n  b:  # none\n    c: "v"\nz: 1\n'),
        ("yaml", "a:\n  b:\nz: 1\n", 'a:\n  b:\n    c: "v"\nz: 1\n'),
        ("yaml", "a:\n  b:\n    c:\n", 'a:\n  b:\n    c: "v"\n'),
        ("yaml", "a: {b: {c: old, d: 1}} # 😀\n", 'a: {b: {c: "v", d: 1}} # 😀\n'),
        ("yaml", "\ufeffa: {}\n", '\ufeffa: {b: {c: "v"}}\n'),
        ("yaml", "a: {x: 1}\na: {y: 2}\n", 'a: {x: 1}\na: {b: {c: "v"}, y: 2}\n'),
        ("json5", '{"a":{"x":[{"b":1}]}}', '{"a":{"b": {"c": "v"}, "x":[{"b":1}]}}'),
        (
            "json5",
            "{a: { // }\n\tx: 'it\\'s',\n}}",
            '{a: { // }\n\t"b": {"c": "v"},\n\tx: \'it\\\'s\',\n}}',
        ),
        ("json5", "/* c: */{a:{'b':{c:/*{*/'//x',},},}", "/* c: */{a:{'b':{c:/*{*/\"v\",},},}"),
    ],
)
def test_a_key_is_set_and_every_other_character_stays(tmp_path, format, before, after):
    assert read(tmp_path, format, before).put(KEY, "v").raw == after.encode()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"A=1", b"A=1\nK=v\n"),
        (b"# caf\xe9\r\n\r\nexport K='x' # why\r\n", b"# caf\xe9\r\n\r\nexport K=v # why\r\n"),
        (b"K= # to come\n", b"K=v # to come\n"),
        (b'M="two\nK=lines"\nK=\nZ=1\n', b'M="two\nK=lines"\nK=v\nZ=1\n'),
        ("A=1\r\n".encode("utf-16"), "A=1\r\nK=v\r\n".encode("utf-16")),
    ],
)
def test_a_variable_is_set_in_the_files_own_encoding(tmp_path, before, after):
    assert read(tmp_path, "env", before).put(("K",), "v").raw == after


@pytest.mark.parametrize(
    ("format", "before", "after"),
    [
        ("yaml", "a:\n  b:\n    c: v\n    d: 1\n", "a:\n  b:\n    d: 1\n"),
        ("yaml", "a:\n  b: # why\n    c: v\nz: 1\n", "a:\n  b: {} # why\nz: 1\n"),
        ("json5", '{a: {b: {\n  d: 1,\n  "c": "v"\n}}}', "{a: {b: {\n  d: 1\n}}}"),
        ("json5", "{a: {b: {c: 'v', d: 1}}}", "{a: {b: {d: 1}}}"),
    ],
)
def test_a_key_is_dropped_wherever_it_has_moved_to(tmp_path, format, before, after):
    assert read(tmp_path, format, before).drop(KEY).text == after


@pytest.mark.parametrize(
    "text",
    [
        "a: &shared\n  b: {d: 1}\nz: *shared\n",
        "z: &shared\n  b: {d: 1}\na: *shared\n",
        "z: &shared\n  b: {d: 1}\na:\n  <<: *shared\n",
        "a: [1, 2]\n",
        "a:\n  b: some text\n",
    ],
)
def test_a_change_that_would_alter_something_else_is_refused(tmp_path, text):
    with pytest.raises(documents.Unsafe, match=r"a\.b\.c"):
        read(tmp_path, "yaml", text).put(KEY, "v")


@pytest.mark.parametrize(
    ("format", "raw", "cause"),
    [
        ("yaml", b"a: 1\nb: 'hunter2\n", "line 3 is not valid YAML"),
        ("yaml", "a: 1".encode("utf-16"), "not saved as UTF-8"),
        ("yaml", b"- hunter2", "no keys"),
        ("json5", b"{\n a: 'hunter2' b", "line 2 is not valid JSON5"),
        ("yaml", b"a: !!bool hunter2", "does not fit its !!tag"),
        ("yaml", b"a: !!int hunter2", "does not fit its !!tag"),
        ("yaml", b"a: &a {b: *a}", "aliases stand for more"),
        ("yaml", ALIASES, "aliases stand for more"),
        ("json5", b"", "empty"),
        ("json5", b"[" * 100_000, "nested too deeply"),
        ("env", codecs.BOM_UTF16_LE + b"A\0=", "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named_and_never_quoted(tmp_path, format, raw, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        read(tmp_path, format, raw)
    assert str(tmp_path) in str(caught.value)
    assert "hunter2" not in str(caught.value)


GAPS = st.sampled_from(["", " ", "\n", "\xa0", "\ufeff", "/*注*/", "//注\n", "//注\u2028"])


def json5_texts(names):
    if not names:
        return st.sampled_from(["'o'", "null", '[1, {c: "}"}]'])
    name = st.sampled_from([names[0], f'"{names[0]}"', "x"])
    member = st.tuples(GAPS, name, GAPS, st.just(":"), GAPS, json5_texts(names[1:]), GAPS)
    return st.lists(member.map("".join), max_size=2).map(lambda all: "{" + ",".join(all) + "}")


def lines_of(*lines):
    line = st.tuples(st.sampled_from(lines), st.sampled_from(["", " # 注"])).map("".join)
    return st.lists(line, max_size=4).map("\n".join)


TEXTS = {
    "yaml": lines_of("a:", "a:\n  b:", "a: &x {}", "  b: {c: 1}", "    c: 'o'", "z: *x", "---", ""),
    "env": lines_of("K=o", "K=", "K", 'export K="o"', "K = 'o' ", 'A="x', 'y"', "not one", ""),
    "json5": json5_texts("abc"),
}


@pytest.mark.parametrize("format", TEXTS)
@settings(max_examples=40)
@given(st.data(), st.sampled_from(["", "\ufeff"]), st.sampled_from(["\n", "\r\n"]))
def test_any_file_is_changed_in_one_place_or_refused(tmp_path_factory, format, data, mark, end):
    raw = (mark + data.draw(TEXTS[format]).replace("\n", end)).encode()
    key, folder = ("K",) if format == "env" else KEY, tmp_path_factory.getbasetemp()
    with suppress(ConfigError, documents.Unsafe):
        old = read(folder, format, raw)
        new, was = old.put(key, "v"), documents.dig(old.data, *key)
        assert old.raw == raw and new.raw.startswith(mark.encode())
        assert documents.dig(new.data, *key) == "v"
        assert new.text.count("注") == old.text.count("注") or "注" in str(was)
        if was is not None:
            assert new.put(key, was, old.spelling(key)).raw == raw
