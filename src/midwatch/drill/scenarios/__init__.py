"""Every scenario, by name, in the order of the scorecard."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from midwatch.drill.scenarios import messages, state, stores, timing, upkeep
from midwatch.drill.stage import Stage

Step = Callable[[Stage], Awaitable[None]]


async def _nothing(stage: Stage) -> None:
    pass


class Scenario(NamedTuple):
    """`play` begins with a target that has answered once, and need not wait for the answers."""

    group: str
    play: Step
    prepare: Step = _nothing  # before the target is first started
    commands: tuple[str, ...] = ()  # that the target must name

    @property
    def about(self) -> str:
        return " ".join((self.play.__doc__ or "").split("\n\n")[0].split())


SCENARIOS = {
    "baseline": Scenario("messages", messages.baseline),
    "send-5xx": Scenario("messages", messages.send_5xx),
    "send-refused": Scenario("messages", messages.send_refused),
    "send-timeout": Scenario("messages", messages.send_timeout),
    "rate-limit": Scenario("messages", messages.rate_limit),
    "duplicate-update": Scenario("messages", messages.duplicate_update),
    "empty-reply": Scenario("messages", messages.empty_reply),
    "tool-then-no-reply": Scenario("messages", messages.tool_then_no_reply),
    "model-down": Scenario("messages", messages.model_down),
    "sent-while-down": Scenario("messages", messages.sent_while_down),
    "same-chat-overlap": Scenario("messages", messages.same_chat_overlap),
    "bot-loop": Scenario("messages", messages.bot_loop),
    "kill-mid-turn": Scenario("state", state.kill_mid_turn),
    "kill-after-ack": Scenario("state", state.kill_after_ack),
    "kill-after-send": Scenario("state", state.kill_after_send),
    "second-instance": Scenario("state", state.second_instance),
    "stale-pid": Scenario("state", state.stale_pid),
    "store-damaged": Scenario("state", stores.store_damaged),
    "store-emptied": Scenario("state", stores.store_emptied),
    "disk-full": Scenario("state", stores.disk_full, stores.own_disk),
    "pinned-reader": Scenario("state", stores.pinned_reader),
    "slow-neighbour": Scenario("time", timing.slow_neighbour),
    "background-job": Scenario("time", timing.background_job, commands=("job",)),
    "cron-undelivered": Scenario("time", timing.cron_undelivered, commands=("job",)),
    "freeze": Scenario("time", timing.freeze),
    "clock-jump": Scenario("time", timing.clock_jump, timing.own_clock),
    "upgrade-interrupted": Scenario(
        "upkeep", upkeep.upgrade_interrupted, upkeep.confined, ("upgrade",)
    ),
    "repair-keeps-files": Scenario(
        "upkeep", upkeep.repair_keeps_files, upkeep.confined, ("repair",)
    ),
    "restore": Scenario("upkeep", upkeep.restore, upkeep.confined, ("backup", "restore")),
}
GROUPS = {
    "messages": "Messages",
    "state": "State",
    "time": "Scheduling and time",
    "upkeep": "Upgrade and repair",
}
