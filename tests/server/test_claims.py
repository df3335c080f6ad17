import midwatch
from tests.support.rig import AGENT, READ

CLAIM = {"name": "published", "text": "Published it", "values": {"title": "October"}}


async def test_the_agent_records_a_claim_and_only_a_reader_sees_it(rig):
    await rig.start("")
    options = {"json": CLAIM, "headers": {"Idempotency-Key": "k"}}
    status, made = await rig.call("POST", "/v1/claims", AGENT, **options)
    assert (status, made["state"]) == (202, "unverified")
    assert await rig.call("POST", "/v1/claims", AGENT, **options) == (202, made)
    assert (await rig.call("POST", "/v1/claims", READ, **options))[0] == 403
    assert (await rig.call("GET", "/v1/claims", AGENT))[0] == 403
    _, (listed,) = await rig.call("GET", "/v1/claims?name=published", READ)
    assert listed.items() >= CLAIM.items()
    assert await rig.call("GET", f"/v1/claims/{made['id']}", READ) == (200, listed)
    assert (await rig.call("GET", "/v1/claims/none", READ))[0] == 404


async def test_the_agent_cannot_say_how_or_that_it_is_verified(rig):
    await rig.start("")
    status, answer = await rig.call("POST", "/v1/claims", AGENT, json=CLAIM | {"state": "done"})
    assert status == 400 and "state" in answer["error"]


async def test_an_embedding_program_records_claims(tmp_path):
    async with midwatch.Gateway(lambda turn: "hi", state=tmp_path) as gateway:
        ids = [await gateway.claim(**CLAIM, key=key) for key in "aab"]
    assert ids[0] == ids[1] != ids[2]
