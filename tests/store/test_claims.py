import pytest

from midwatch.core.errors import Conflict, InvalidInput
from midwatch.store import migrations
from tests.store.conftest import Site
from tests.support.formats import undoing


async def test_a_claim_is_stored_once_for_its_key_and_journalled_by_hash(site):
    values = {"title": "Résumé", "pages": 3, "draft": False}
    first = await site.store.claim("published", "Published it", values, "k")
    again = await site.store.claim("published", "Published it", dict(reversed(values.items())), "k")
    with pytest.raises(Conflict, match=first.id):
        await site.store.claim("published", "Something else", values, "k")
    other = await site.store.claim(paid := "भुगतान", "Paid it", {}, None)
    assert first == again and first.values == values
    assert await site.store.read.claims(None, 0, 10) == [first, other]
    assert await site.store.read.claims(paid, 0, 10) == [other]
    _, entries = await site.store.read.journal("main", 1, 10)
    assert [entry.event for entry in entries] == ["claim.recorded"] * 2
    assert first.id in entries[0].detail and "Published" not in entries[0].detail
    assert await site.faults() == []


async def test_retention_removes_only_old_claims(site, clock):
    await site.store.claim("published", "old", {}, None)
    clock.skip(100)
    young = await site.store.claim("published", "young", {}, None)
    while await site.store.prune(50):
        assert await site.faults() == []
    assert await site.store.read.claims(None, 0, 10) == [young]
    assert await site.faults() == []


async def test_verifying_finds_a_claim_that_was_altered_or_removed(site):
    made = [await site.store.claim("published", text, {}, None) for text in ("a", "b")]
    site.tamper(
        "UPDATE claims SET text = 'c' WHERE text = 'a'; DELETE FROM claims WHERE text = 'b'"
    )
    assert await site.faults() == [
        f"claim {made[0].id} has been altered",
        f"claim {made[1].id} is gone, with no record of its removal",
    ]


async def test_a_store_of_format_1_gains_claims(url, tmp_path, clock):
    site = Site(tmp_path / "state", url, clock)
    await site.open()
    message = await site.accept()
    await site.close()
    for statement in undoing(migrations.steps()[1:]):
        site.tamper(statement)
    site.tamper("UPDATE facts SET value = '1' WHERE name = 'format'")
    await site.open()
    claim = await site.store.claim("published", "Published it", {}, None)
    assert await site.store.read.claim(claim.id) == claim
    assert (await site.get(message)).text == "hello" and await site.faults() == []
    await site.close()


async def test_a_claim_past_a_limit_is_refused_with_the_cause(sqlite):
    store = await sqlite.open()
    for name, text, values, cause in [
        ("a/b", "x", {}, "name must be"),
        ("a", " ", {}, "text is empty"),
        ("a", "x" * 1_001, {}, "limit is 1,000"),
        ("a", "x", {f"v{n}": n for n in range(11)}, "limit is 10"),
        ("a", "x", {"a b": 1}, "name each value"),
        ("a", "x", {"v": ""}, "values.v is empty"),
        ("a", "x", {"v": "\0"}, "not text"),
        ("a", "x", {"v": [1]}, "must be a string, a number"),
        ("a", "x", {"v": float("nan")}, "finite"),
        ("a", "x", {"v": 2**63}, "64 bits"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            await store.claim(name, text, values, None)
