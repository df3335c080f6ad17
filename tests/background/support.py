from datetime import datetime

from midwatch.core.work import JOBS
from midwatch.store.background import views


def job(name="digest", prompt="News?", to="c", **keys):
    keys = {"name": name, "prompt": prompt, "to": to} | keys
    lines = (f"{key} = {value!r}" for key, value in keys.items() if value is not None)
    return "[[schedules]]\n" + "\n".join(lines) + "\n"


def ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


async def runs(rig, name="digest"):
    return [message for message in await rig.all() if message.conversation == JOBS + name]


async def states(rig, name="digest"):
    return [run.state for run in await runs(rig, name)]


async def listed(rig):
    found = await rig.store.read.view(lambda db: views.schedules(db, "", 10_000))
    return {each.name: each for each in found if each.source != "gateway"}


async def attention(rig):
    return [problem.code for problem in (await rig.parts.health.status()).attention]


async def later(clock, seconds, then_s=5):
    """Quickly through a time in which nothing is due."""
    clock.skip(seconds)
    await clock.run(then_s)


async def outage(rig, seconds, toml=None):
    await rig.crash()
    rig.clock.skip(seconds)
    await rig.start(toml)
