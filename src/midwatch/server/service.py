"""A gateway's life: put it together, run it, drain it."""

import asyncio
import logging
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING

from midwatch.agents.base import AgentSettings, Surroundings
from midwatch.channels.telegram.channel import TelegramSettings
from midwatch.core.clock import Clock
from midwatch.core.logs import log
from midwatch.core.protocols import Channel, Sender
from midwatch.core.work import Problem
from midwatch.gateway import ticks
from midwatch.gateway.dispatcher import Dispatcher
from midwatch.gateway.health import Health
from midwatch.gateway.inbox import ChannelInbox
from midwatch.gateway.intake import Intake
from midwatch.gateway.listening import Listening
from midwatch.gateway.previews import Previews
from midwatch.gateway.routing import Routes
from midwatch.gateway.scheduler import Scheduler
from midwatch.gateway.turn import TurnRunner
from midwatch.outbox.outbox import Outbox
from midwatch.outbox.replies import Replies
from midwatch.relay.settings import RelaySettings
from midwatch.server import environment
from midwatch.server.background import settings as background
from midwatch.server.background.chores import Chores
from midwatch.server.background.staffing import hire
from midwatch.server.backups import before_migration
from midwatch.server.config import Config
from midwatch.server.events import EventLog
from midwatch.server.lifetime import ungrouped
from midwatch.server.listeners import Listeners
from midwatch.server.parts import Parts
from midwatch.store.background import schedules
from midwatch.store.database import Database
from midwatch.store.meter import budgets
from midwatch.store.peers import Peers
from midwatch.store.store import Store

if TYPE_CHECKING:
    from midwatch.gate.gate import Gate
    from midwatch.relay.relay import Relay
    from midwatch.server.metering import MeterPaths

_LAST_SENDS_S = 3  # even with no time left, a send in flight gets this long to end cleanly


class Service:
    parts: Parts
    _database: Database
    _previews: Previews
    _senders: dict[str, Sender]

    def __init__(self, config: Config, clock: Clock) -> None:
        self.url: str | None = None
        self._config = config
        self._clock = clock
        self._started = asyncio.Event()
        self._stop = asyncio.Event()
        self._hurry = asyncio.Event()
        self._hurried = False
        self._listening: list[Listening] = []

    def stop(self) -> None:
        """Begin to drain. Asked a second time, stop waiting for turns."""
        self._hurried = self._stop.is_set()
        (self._hurry if self._stop.is_set() else self._stop).set()

    async def start(self) -> asyncio.Task[None]:
        """Returns once it serves. The task ends when it has stopped, or as any part of it fails."""
        task = asyncio.create_task(self._live())
        task.add_done_callback(lambda _: self._started.set())
        try:
            await self._started.wait()
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])
            raise
        if task.done():
            task.result()
        return task

    async def _live(self) -> None:
        with ungrouped():
            async with AsyncExitStack() as stack:
                await self._run(*await self._assemble(stack))

    async def _assemble(self, stack: AsyncExitStack) -> tuple[Dispatcher, Outbox]:
        config, process, rules = self._config, self._config.process, self._config.rules
        back_up = partial(before_migration, process, process.backup)
        # A relay's hand-overs to its one agent are not in the store.
        self._database = process.store(alone=isinstance(config.agent, RelaySettings))
        store = await stack.enter_async_context(
            Store.open(self._database, process.state, rules, self._clock, back_up)
        )
        listeners = await stack.enter_async_context(Listeners.bind(config))
        self.url = listeners.url
        metered = await self._open_meter(stack, store)
        chores, meters = Chores(config, store, self._clock), metered.own if metered else {}
        staff = await hire(config, self._surroundings(listeners), meters, chores, store, stack)
        relay = self._relay(store)
        routes = Routes(await self._open_channels(stack, relay))
        self._senders = {**routes.channels, **(relay.senders() if relay else {})}
        showing = {name: c for name, c in routes.channels.items() if config.channels[name].preview}
        self._previews = Previews(showing, store, self._clock)
        stack.push_async_callback(self._previews.close)
        runner = TurnRunner(store, staff, routes, self._previews, rules, self._clock)
        dispatcher = Dispatcher(store, runner, rules, self._clock)
        outbox = Outbox(relay or Replies(store), self._senders, rules.notices.repeat, self._clock)
        sources = [self._problems, dispatcher.problems]
        health = Health(store, dispatcher.progress, sources, rules, self._clock)
        if relay:
            sources.append(relay.problems)
            health.polls = relay.polls
        takes_turns = isinstance(config.agent, AgentSettings)
        intake = Intake(store, routes, rules.notices, takes_turns=takes_turns)
        self.parts = Parts(store, intake, routes, health, EventLog(), self._clock, runner.desks)
        self.parts.relay, self.parts.metered = relay, metered
        if gate := self._gate(store, routes):
            self.parts.gate, intake.intercept = gate, gate.chats.recognise
        store.feed.listen(self.parts.events, own_only=True)
        dispatcher.pause_after(await store.start(list(routes.channels)))
        await self._previews.clear_leftovers(routes.channels)
        await store.transact(budgets.declare, config.meter.all_caps(config.models))
        for name, channel in routes.channels.items():
            self.parts.inboxes[name] = inbox = ChannelInbox(name, intake, self._clock)
            await inbox.reload(store)
            self._listening.append(Listening(name, channel, inbox, store, self._clock))
            sources.append(self._listening[-1].problems)
        jobs = background.plans(config.schedules, routes, takes_turns=takes_turns)
        await store.transact(schedules.declare, jobs, chores.plans())
        await stack.enter_async_context(listeners.serve(self.parts))
        stack.callback(self._release_waiters)
        return dispatcher, outbox

    async def _open_meter(self, stack: AsyncExitStack, store: Store) -> "MeterPaths | None":
        if not (self._config.models or self._config.callers):
            return None
        from midwatch.server.metering import MeterPaths

        return await MeterPaths.open(self._config, store, self._clock, stack)

    def _surroundings(self, listeners: Listeners) -> Surroundings:
        config = self._config
        secrets = environment.secrets_in(config.process, *config.channels.values())
        variables = environment.scrubbed([*secrets, *listeners.tokens.values()])
        if listeners.url:
            variables["MIDWATCH_URL"] = listeners.url
            variables["MIDWATCH_AGENT_TOKEN"] = str(listeners.tokens["agent"])
        return Surroundings(
            config_file=config.file,
            scratch=config.process.state / "turns",
            environment=variables,
            clock=self._clock,
        )

    def _gate(self, store: Store, routes: Routes) -> "Gate | None":
        if self._config.gate is None:
            return None
        from midwatch.gate.gate import Gate

        settings, policy = self._config.gate
        named = ((name, each.chat) for name, each in settings.approvers.items() if each.chat)
        return Gate(settings, policy, {name: routes.address(chat) for name, chat in named}, store)

    def _relay(self, store: Store) -> "Relay | None":
        settings, channels = self._config.agent, self._config.channels.items()
        bots = {name: each for name, each in channels if isinstance(each, TelegramSettings)}
        if not isinstance(settings, RelaySettings):
            return None
        from midwatch.relay.relay import Relay

        return Relay(settings, bots, store, self._clock)

    async def _open_channels(
        self, stack: AsyncExitStack, relay: "Relay | None"
    ) -> dict[str, Channel]:
        channels: dict[str, Channel] = {b.name: b.telegram for b in relay.bots} if relay else {}
        for name, settings in self._config.channels.items():
            channels[name] = channels.get(name) or settings.build(name, self._clock)
            await channels[name].open()
            stack.push_async_callback(channels[name].close)
            if not settings.allow and not relay:
                hint = f"nobody may write to it until their id is in channels.{name}.allow"
                log(logging.WARNING, "channel.closed", channel=name, detail=hint)
        return channels

    async def _run(self, dispatcher: Dispatcher, outbox: Outbox) -> None:
        parts, process, clock = self.parts, self._config.process, self._clock
        peers = Peers(parts.store, self._database, clock) if parts.store.node else None
        async with asyncio.TaskGroup() as tasks:
            turns, sends = tasks.create_task(dispatcher.run()), tasks.create_task(outbox.run())
            helpers = [
                tasks.create_task(parts.health.measure_lag()),
                tasks.create_task(ticks.announce_problems(parts.health, clock)),
                tasks.create_task(ticks.keep_house(parts.store, self._senders, clock)),
                tasks.create_task(Scheduler(parts.store, clock).run()),
            ]
            helpers += [tasks.create_task(each.run()) for each in self._listening]
            attending = tasks.create_task(peers.run()) if peers else None
            if parts.relay:
                helpers.append(tasks.create_task(parts.relay.run()))
            self._started.set()
            await self._stop.wait()

            log(logging.INFO, "gateway.draining", at_most_s=process.drain_s)
            parts.intake.is_open = False
            for task in helpers:
                task.cancel()
            if parts.store.node:
                parts.store.node.give_up_channels()
            deadline = clock.monotonic() + process.drain_s
            dispatcher.drain()
            await self._let_finish(turns, process.drain_s)
            if parts.relay:
                await self._let_finish(tasks.create_task(parts.relay.drain()), process.drain_s)
            if parts.metered:
                left_s = 0 if self._hurried else deadline - clock.monotonic()
                await self._let_finish(tasks.create_task(parts.metered.meter.drain()), left_s)
            outbox.drain()
            left_s = 0 if self._hurried else deadline - clock.monotonic()
            await self._let_finish(sends, max(left_s, _LAST_SENDS_S))
            await self._let_finish(tasks.create_task(self._previews.drain()), _LAST_SENDS_S)
            if parts.relay:
                parts.relay.close()
            if attending:
                attending.cancel()
        await parts.store.stop()

    async def _let_finish(self, task: asyncio.Task[None], at_most_s: float) -> None:
        patience = asyncio.create_task(self._clock.wait(self._hurry, at_most_s))
        try:
            await asyncio.wait([task, patience], return_when=asyncio.FIRST_COMPLETED)
        finally:
            patience.cancel()
        task.cancel()
        await asyncio.wait([task])

    def _release_waiters(self) -> None:
        self.parts.stopping, self.parts.intake.is_open = True, False
        self.parts.store.feed.wake_all()

    def _problems(self) -> list[Problem]:
        return [Problem("stopping", "the gateway is draining")] if self._stop.is_set() else []
