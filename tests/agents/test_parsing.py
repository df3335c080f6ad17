"""Whatever a model sends is read rightly, or fails the turn with a reason."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midwatch.agents.completions import _parse, _Progress
from midwatch.core.errors import TurnFailed
from midwatch.gateway import notes
from tests.support.model import chunk

KEYS = ("choices", "message", "delta", "content", "finish_reason", "error", "type", "text")
BODIES = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", "stop", "text", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)
CHOICES = st.fixed_dictionaries(
    {"finish_reason": BODIES}
    | dict.fromkeys(("message", "delta"), st.fixed_dictionaries({"content": BODIES}))
)
LINES = st.lists(st.sampled_from(["+ ", "- ", "~~", "a", "A.", "é", " ", "why", "\n", "\r\n"]))
PIECES = st.lists(st.sampled_from('a "\\\n\r\0\x85\u2028\ufeff数😀')).map("".join)
QUICK = settings(max_examples=40)


@QUICK
@given(BODIES | CHOICES.map(lambda choice: {"choices": [choice]}), st.sampled_from(["", "data: "]))
def test_any_json_is_text_or_a_failed_turn(body, prefix):
    data = f"{prefix}{json.dumps(body)}\n\n".encode()
    (progress := _Progress(None)).feed(data)
    assert isinstance(progress.text(), str)
    try:
        assert isinstance(_parse(data, {}).text, str)
    except TurnFailed as error:
        assert str(error)


@QUICK
@given(st.lists(PIECES), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_a_stream_gives_its_pieces_whole_and_one_that_is_cut_off_fails(pieces, end, data):
    events = [*map(chunk, pieces), chunk(finish="stop")]
    text = "".join(f"data: {json.dumps(e, ensure_ascii=False)}{end}{end}" for e in events)
    body = text.encode()
    assert _parse(body, {}).text == "".join(pieces)
    with pytest.raises(TurnFailed):
        _parse(body[: data.draw(st.integers(0, len(body.rstrip()) - 1))], {})


@QUICK
@given(LINES.map("".join), st.booleans())
def test_no_note_is_lost_without_an_account(written, by_model):
    old = "a\né"
    try:
        new, why = notes.accept(old, notes.with_changes(old, written) if by_model else written, 99)
    except TurnFailed as error:
        assert str(error)
        return
    kept = {line.lstrip("+- ").rstrip(".").lower() for line in new.splitlines()}
    assert all(note in kept or f"dropped {note!r}" in why for note in old.splitlines())
