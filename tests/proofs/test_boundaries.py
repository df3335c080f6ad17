import pytest

from tests.proofs import world
from tests.proofs.boundaries import ACKNOWLEDGEMENTS, SENDS, Workload, boundaries, breaches_with


def test_the_workload_has_a_long_reply_a_retry_a_dead_letter_and_a_post():
    record, messages, breaches = world.run(Workload())
    assert breaches == []
    assert [(m["origin"], len(m["replies"]), m["attempts"]) for m in messages] == [
        ("post", 2, 0),
        ("person", 1, 1),
        ("person", 3, 1),
        ("person", 1, 2),
        ("person", 1, 1),
    ]
    assert "failed" in dict(record.asks["m3"].states).values()


@pytest.mark.parametrize(
    ("kind", "death"),
    [
        *((kind, "kill") for kind in ("before commit", "after commit", *SENDS, *ACKNOWLEDGEMENTS)),
        ("sync", "power loss"),
    ],
)
@pytest.mark.slow
def test_a_death_at_any_boundary_breaks_no_promise(kind, death):
    assert (found := boundaries(kind))
    assert [breach for at in found for breach in breaches_with((*at, death))] == []


@pytest.mark.parametrize(
    ("fault", "then"),
    [
        ("kill", [("sync", 1, "power loss")]),
        ("sync error, writes forgotten", [("call", 1, "kill"), ("after commit", 1, "power loss")]),
    ],
)
def test_a_commit_inherited_from_a_killed_gateway_survives_a_power_loss(fault, then):
    for number in range(10, 14):  # the first few commits of messages
        assert breaches_with(("sync", number, fault), *then) == []
