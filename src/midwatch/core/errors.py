"""Every error that Midwatch raises on purpose. Each message names the cause and what to do."""


class MidwatchError(Exception):
    """The base of all our errors. It knows how a command and an HTTP route report it."""

    exit_code = 1
    http_status = 500


class ConfigError(MidwatchError):
    """The configuration cannot be used."""

    exit_code = 2


class InvalidInput(MidwatchError):
    """The request is malformed. Sending it again will not help."""

    exit_code = 2
    http_status = 400


class TooLarge(InvalidInput):
    """The request is past a stated limit."""

    http_status = 413


class NotFound(MidwatchError):
    """There is no such message or file."""

    exit_code = 2
    http_status = 404


class Conflict(MidwatchError):
    """The request does not fit what is stored: a reused key, or a message in another state."""

    exit_code = 2
    http_status = 409


class Busy(Conflict):
    """Another command holds what this one needs. Nothing was done, and later it may succeed."""


class Unavailable(MidwatchError):
    """Not taken now. The caller keeps its copy and tries again later, with the same key."""

    exit_code = 3
    http_status = 503


class StoreRefused(Unavailable):
    """The transaction certainly did not happen."""


class CommitUnknown(Unavailable):
    """The commit reported an error, and may be on disk all the same."""


class StoreUnusable(Unavailable):
    """The store is damaged, replaced or not ours. Nothing more is written until a person acts."""

    exit_code = 1


class StoreLocked(StoreUnusable):
    """Another process owns the store."""


class CallRefused(MidwatchError):
    """The meter did not let a model call be made."""

    def __init__(
        self, message: str, http_status: int, code: str | None = None, wait_s: float = 0
    ) -> None:
        super().__init__(message)
        self.http_status, self.code, self.wait_s = http_status, code, wait_s


class ToolError(MidwatchError):
    """A gated tool gave nothing that can be used. The text is meant for the model.

    A tool raises it to say that it has failed, and has had no effect.
    """


class Denied(ToolError):
    """The gate did not let a tool run, or could not be asked; or an errand is past a bound."""

    http_status = 403


class AgentDown(MidwatchError):
    """The agent could not begin the turn. The message waits, and uses up no attempt."""


class AgentBusy(AgentDown):
    """The agent is alive, and asked us to come back later."""

    def __init__(self, message: str, wait_s: float = 0) -> None:
        super().__init__(message)
        self.wait_s = wait_s


class TurnFailed(MidwatchError):
    """The turn ran and gave no usable reply."""


class AgentCrashed(TurnFailed):
    """The agent went away in the middle of the turn, perhaps because of this message."""


class Hopeless(TurnFailed):
    """The turn can never succeed as it stands, so further attempts are not made."""


def describe(error: BaseException) -> str:
    """One line for a person. Our own errors need no class name; a foreign one may be only that."""
    if isinstance(error, MidwatchError):
        return str(error)
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
