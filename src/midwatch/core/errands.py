"""What a turn can ask for besides its reply, as it goes from the agent to the gateway."""

from msgspec import Struct


class _Errand(Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    pass


class Delegate(_Errand, frozen=True, tag="delegate"):
    agent: str
    task: str
    timeout: str = "1h"


class FollowUp(_Errand, frozen=True, tag="follow_up"):
    text: str
    after: str


class SetSchedule(_Errand, frozen=True, tag="schedule"):
    name: str
    prompt: str
    cron: str | None = None
    every: str | None = None
    at: str | None = None
    timezone: str | None = None


class Unschedule(_Errand, frozen=True, tag="unschedule"):
    name: str


Errand = Delegate | FollowUp | SetSchedule | Unschedule
