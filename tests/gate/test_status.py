async def test_status_shows_what_in_the_gate_waits_for_a_person(anywhere):
    site = await anywhere.start()
    await site.report(await site.ask("mail"), unknown="timed out")
    await site.ask("wire", amount=300)
    status = await site.rig.parts.health.status()
    codes = [problem.code for problem in status.attention]
    assert (status.ready, codes) == (True, ["effect-unknown", "approval-waiting"])
