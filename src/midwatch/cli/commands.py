"""Every command, and the overview of them, which must not have to load any."""

from collections.abc import Iterable

PROMISE = "Nothing an always-on AI agent does fails silently."
EXIT_CODES = "Exit codes: 0 fine, 1 found a failure, 2 bad usage or config, 3 could not tell."
EXAMPLES = (
    "midwatch check",
    "midwatch up --agent my_agent:reply",
    "midwatch init --for hermes",
    "midwatch messages list --state failed",
    "midwatch drill hermes openclaw",
)

# By group: the command, where it is, and what it is for.
GROUPS = {
    "Start": (
        ("check", "check:check", "Say what is silently wrong with the agents on this machine"),
        ("init", "init:init", "Write starter configs, or attach to Hermes or OpenClaw"),
        ("config", "config:app", "Validate the files that you write"),
        ("up", "running:up", "Run the gateway and its witness"),
        ("chat", "chat:chat", "Talk to the agent in this terminal"),
        ("console", "console:console", "Print links that log in to the web pages of both"),
        ("service", "service:service", "Write units that keep both running"),
        ("completion", "completion:completion", "Print a script for bash, zsh or fish"),
    ),
    "The gateway": (
        ("gateway", "running:gateway", "Run it alone"),
        ("status", "status:status", "Say whether work is moving, and what waits for a person"),
        ("messages", "messages:app", "Find messages, read their stories, retry or cancel them"),
        ("schedules", "schedules:app", "See what runs when, and add, remove or run a schedule"),
        ("memory", "memory:app", "Read, compare or restore a conversation's notes"),
        ("cost", "cost:cost", "Show what model calls cost, and what rewrote the cache"),
        ("journal", "journal:app", "Verify the record of everything that happened"),
    ),
    "Tool calls": (
        ("halt", "halt:halt", "Stop turns and gated calls; messages wait"),
        ("resume", "halt:resume", "Lift a halt"),
        ("approvals", "approvals:app", "Answer the calls that wait for a person"),
        ("why", "decisions:why", "Say why a call was allowed or not"),
        ("resolve", "decisions:resolve", "Say what became of a call whose outcome is unknown"),
        ("replay", "decisions:replay", "Make every stored decision again"),
        ("policy", "policy:app", "Test the gate's rules"),
        ("audit", "policy:audit", "Apply a policy to recorded runs"),
        ("mcp", "mcp:mcp", "Put the gate in front of an MCP server"),
    ),
    "From outside": (
        ("witness", "witness:app", "Check all the time, and page a person"),
        ("roles", "roles:roles", "Show whether the monitoring would fail along with the agent"),
        ("drill", "drill:app", "Break an agent on purpose, and score it"),
        ("radar", "radar:radar", "Show a project's repair debt, from its issues"),
    ),
    "Upkeep": (
        ("backup", "backup:app", "Take a snapshot of a folder, even while its agent runs"),
        ("restore", "backup:restore", "Put a snapshot back"),
        ("upgrade", "upgrade:upgrade", "Run an upgrade, and roll it back if it loses anything"),
        ("rollback", "upgrade:rollback", "Undo a folder's latest upgrade"),
        ("doctor", "doctor:doctor", "Find and repair damage to databases and settings"),
        ("scratch", "scratch:app", "Clean a folder with a way back, or shield one"),
        ("export", "export:export", "Write a gateway's whole store as JSON Lines"),
        ("migrate", "migrate:migrate", "Move a SQLite store to PostgreSQL"),
    ),
}
COMMANDS = {name: where for group in GROUPS.values() for name, where, _ in group}


def listed(title: str, lines: Iterable[str]) -> str:
    return "\n  ".join((title, *lines))


def overview() -> str:
    groups = (
        listed(title, (f"{name:12}{purpose}" for name, _, purpose in commands))
        for title, commands in GROUPS.items()
    )
    more = "`midwatch COMMAND --help` says more, and `midwatch --version` gives the version."
    ending = (listed("Examples", EXAMPLES), f"{more}\n{EXIT_CODES}")
    return "\n\n".join(("Usage: midwatch COMMAND", PROMISE, *groups, *ending))
