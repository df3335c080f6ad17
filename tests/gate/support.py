"""A gateway with a gate, on either database, asked over HTTP as a tool would ask."""

from midwatch.gate import policy, records
from midwatch.gate.settings import key_hash
from tests.support.rig import AGENT

KEY = "approver-key-0123456789"
APPROVER = f'[gate.approvers.owner]\nkey_sha256 = "{key_hash(KEY)}"\n'
REFUNDS = """
version = "v7"
exempt = ["look*"]
[tools.refund]
key = ["order"]
[totals.refunded]
when = "call.tool == 'refund'"
add = "call.args.amount"
per = "context.sender"
[[rules]]
name = "limit"
when = "call.tool == 'refund'"
require = "totals.refunded <= 500"
message = "too much for one day."
[[rules]]
name = "large"
when = "call.tool in ['refund', 'wire'] && call.args.amount > 200"
approval = true
"""


class Site:
    def __init__(self, rig, database=None):
        self.rig = rig
        self._head = f'database = "{database}"\n' if database else ""

    async def start(self, rules=REFUNDS, more=APPROVER):
        (self.rig.folder / "policy.toml").write_text(rules)
        await self.rig.start(f'{self._head}[gate]\npolicy = "policy.toml"\n{more}')
        return self

    async def restart(self):
        await self.rig.crash()
        await self.rig.start()

    async def ask(self, tool, turn=None, *, to="c", who="7", extra=None, key=None, **args):
        where = {"message": turn.message_id} if turn else {"conversation": to}
        body = {"tool": tool, "args": args, "context": {"sender": who}} | where | (extra or {})
        headers = {"Idempotency-Key": key} if key else {}
        status, answer = await self.rig.call("POST", "/v1/decisions", AGENT, headers, json=body)
        assert status == 200, answer
        return answer

    async def report(self, answer, **outcome):
        path = f"/v1/decisions/{answer['id']}/result"
        status, checked = await self.rig.call("POST", path, AGENT, json=outcome)
        assert status == 200, checked
        return checked

    async def call(self, tool, turn=None, result="done", **args):
        """The verdict, of a call that is made if it is allowed."""
        answer = await self.ask(tool, turn, **args)
        if answer["verdict"] == "allow":
            await self.report(answer, result=result)
        return answer["verdict"]

    async def answer(self, approval, approve=True, key=KEY):
        path = f"/v1/approvals/{approval}"
        return (await self.rig.call("POST", path, key, json={"approve": approve}))[0]

    async def why(self, name):
        return await self.rig.store.read.view(lambda db: records.why(db, name))

    async def pending(self):
        now = self.rig.clock.now_ms()
        return await self.rig.store.read.view(lambda db: records.pending(db, now))

    async def replay(self, other=None):
        replayer = records.Replayer(other and policy.parse(other, self.rig.folder))
        while await self.rig.store.read.view(replayer.step):
            pass
        return replayer.report
