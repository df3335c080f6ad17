"""What the check keeps between runs: how far it has read, and what is still unsettled."""

from msgspec import Struct, field

from midwatch.homes.openclaw.transcripts import Place
from midwatch.witness.sources import liveness, storage

REMEMBERED_S = 7 * 86_400  # for how long a loss is reported once OpenClaw has no trace of it
SETTLE_S = 30  # OpenClaw's own retries come sooner, and a send in flight already says `unknown`
ABORTED = "its turn was aborted"


class Turn(Struct, omit_defaults=True):
    """A message, or a burst of them, that has no answer yet."""

    chat: str  # empty while it is not known
    session: str
    text: str
    sent_ms: int
    asked_ms: int
    progress_ms: int
    failure: str = ""
    failed_ms: int = 0
    reported: str = ""  # a failure that stands until there is an answer, whatever is tried next
    again_ms: list[int] = []  # when the latest further questions were asked
    told: bool = False  # the agent has written to someone by itself
    count: int = 1
    dropped_ms: int = 0  # when we saw that OpenClaw had gone on to other things
    looked_ms: int = 0  # up to when a request to stop it has been looked for


class Reply(Struct, omit_defaults=True):
    """An answer that is not known to have arrived."""

    chat: str
    session: str
    text: str
    asked_ms: int
    at_ms: int
    noticed_ms: int  # when we first saw it, or last saw OpenClaw's own trace of it
    id: str = ""  # in the transcript
    next_ms: int = 0  # when the chat's next answer was written
    expects_receipt: bool = False
    state: str = ""  # the worst that its session has said of it
    sends: list[str] = []  # its ids in the outbound queue
    looked_ms: int = 0  # up to when its receipt has been looked for
    lost: bool = False  # OpenClaw has given it up


class Agent(Struct, omit_defaults=True):
    """One agent's store."""

    scan: storage.Scan = field(default_factory=storage.Scan)
    created_ms: int | None = None
    seen: bool = False
    place: Place | None = None  # the last transcript row that was read
    samples: list[Place] = []  # rows that must not vanish without a reason
    updated_ms: int | None = None  # the newest change to a session
    sweep_rowid: int = 0
    swept: bool = False
    turns: dict[str, Turn] = {}  # by session
    dropped: list[Turn] = []
    finished: Turn | None = None  # the latest, behind which others may have been queued
    blank_runs: dict[str, int] = {}  # by job: when its model last gave nothing at all
    channels: list[str] = []
    unreadable: dict[str, int] = {}  # sessions with such a row since their last reply, and when
    garbled: list[str] = []  # sessions whose entry cannot be read


class Process(Struct, omit_defaults=True):
    pulse: liveness.Pulse = field(default_factory=liveness.Pulse)
    pid: int | None = None
    down_ms: int = 0  # since when
    back_ms: int = 0  # when we saw it come back
    silent_ms: int = 0  # since when /healthz has timed out
    silent_probes: int = 0


class Rest(Struct):
    """All was well and nothing was under way, so unchanged files need not be read again."""

    files: int
    since_ms: int
    until_ms: int
    beat_ms: int | None
    advice: list[str]
    coverage: dict[str, str]


class Memory(Struct, omit_defaults=True):
    process: Process = field(default_factory=Process)
    scan: storage.Scan = field(default_factory=storage.Scan)
    disk: storage.Disk = field(default_factory=storage.Disk)
    seen: bool = False  # this and the next two are of the shared store
    created_ms: int | None = None
    boot_ms: int = 0
    agents: dict[str, Agent] = {}  # by path, from the home where it is inside it
    replies: list[Reply] = []
    overruled: list[tuple[str, int]] = []  # chat and time of replies that arrived despite a trace
    cache_rowid: int | None = None
    failed_sends: dict[str, int] = {}  # those that no reply accounts for, and when we saw each
    failed_ms: int = -1  # the newest failed send that has been looked at
    rest: Rest | None = None
