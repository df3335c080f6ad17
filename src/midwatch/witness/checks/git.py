"""The `git` kind: a clone is zero ahead of and zero behind what its remote really holds."""

import os
import re
from pathlib import Path
from typing import Annotated, NamedTuple

from midwatch.core import config
from midwatch.core.clock import spoken
from midwatch.core.expressions import Variables
from midwatch.core.threads import in_thread
from midwatch.witness.checks import asking, conditions, programs, web
from midwatch.witness.checks.base import CannotTell, Footprint, Look, NoPath
from midwatch.witness.checks.conditions import Conditions
from midwatch.witness.checks.freshness import Dated
from midwatch.witness.checks.probe import Fault
from midwatch.witness.results import Finding, Result

_VARIABLES: Variables = {"head": str, "branch": str, "message": str}
_OTHER_REPOSITORY = re.compile(
    "GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|NAMESPACE|OBJECT_DIRECTORY)"
)
_QUIET = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "LC_ALL": "C",
}
# A partial clone fetches whatever commit it is asked about. Older gits know only the second.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
_OUR_SIDE = re.compile("network is (unreachable|down)|resolve proxy", re.I)
_NO_PATH = re.compile("could not resolve|unable to look up|no route to|timed out", re.I)
_REFUSED_US = re.compile(
    "authentication failed|could not read (username|password)|permission denied"
    "|host key verification|returned error: 40[13]",
    re.I,
)


def _word(value: object) -> str:
    if (found := config.text(value)).startswith("-") or not found.isprintable():
        raise ValueError("cannot begin with -, or hold a control character")
    return found


class _Tip(NamedTuple):
    branch: str  # empty where HEAD is detached
    commit: str
    committed_ms: int
    message: str
    remote: str
    remote_ref: str


class GitCheck(Dated, frozen=True, kw_only=True):
    path: Path
    remote: Annotated[str, _word] | None = None
    branch: Annotated[str, _word] | None = None
    expect: Annotated[Conditions, conditions.parser(_VARIABLES)] = ()

    @property
    def subject(self) -> str:
        return str(self.path)

    def footprint(self) -> Footprint:
        remote = self.remote or ""
        return Footprint(
            target=self.subject,
            host=_host(remote),
            paths=(self.path,),
            credentials=asking.credentials(remote, {}) if remote.startswith("http") else (),
            deadline_s=self.fresh_s or 0,
        )

    async def observe(self, look: Look, result: Result) -> None:
        clone = _Clone(await in_thread(self.path.resolve), self.patience_s)
        tip = await self._tip(clone)
        theirs = await clone.ask_remote(tip.remote, tip.remote_ref)
        there = f"{tip.remote_ref.removeprefix('refs/heads/')} on {_anonymous(tip.remote)}"
        if self.fresh_s:
            seen = f"{tip.commit[:12]} was committed at {tip.committed_ms // 1000}"
            self.judge_age(tip.committed_ms, "its last commit", seen, look, result)
        if theirs == tip.commit:
            result.summary = f"level with {there}, at {tip.commit[:12]}"
        else:
            result.summary = await clone.difference(tip.commit, theirs, there)
            result.findings.append(
                Finding(
                    code="out-of-sync",
                    subject=self.subject,
                    detail=result.summary,
                    evidence=f"the clone is at {tip.commit}, the remote at {theirs or 'nothing'}",
                    action="Push or pull by hand, and find out why that did not happen by itself.",
                )
            )
        values = {"head": tip.commit, "branch": tip.branch, "message": tip.message}
        conditions.judge(self.expect, values, look, self.subject, result)

    async def _tip(self, clone: "_Clone") -> _Tip:
        head = "" if self.branch else await clone.read("symbolic-ref", "--quiet", "HEAD")
        ref = f"refs/heads/{self.branch}" if self.branch else head or "HEAD"
        shape = ("--no-show-signature", "--encoding=UTF-8", "--format=%H %ct %B")
        found = await clone.read("log", "-1", "--ignore-missing", *shape, ref, "--")
        branch = ref.removeprefix("refs/heads/") if ref != "HEAD" else ""
        if not found:
            raise Fault("missing", f"it has no commit on {branch or 'HEAD'}")
        commit, seconds, message = f"{found} ".split(" ", 2)
        upstream = "--format=%(refname) %(upstream:remotename) %(upstream:remoteref)"
        fields = (await clone.read("for-each-ref", "--count=1", upstream, ref)).split()
        remote, remote_ref = self.remote or "origin", ref
        if len(fields) == 3 and fields[1] != "." and self.remote in (None, fields[1]):
            remote, remote_ref = fields[1:]
        return _Tip(branch, commit, int(seconds) * 1000, message.strip(), remote, remote_ref)


class _Clone(NamedTuple):
    path: Path
    within_s: float

    async def read(self, *words: str) -> str:
        """Exit code 1 is git's "no", which gives nothing."""
        ran = await self._git(words, _OFFLINE)
        if ran.code in (0, 1):
            return ran.stdout.strip()
        if re.search("not a git repository|cannot change to.*(No such|Not a dir)", ran.stderr):
            raise Fault("missing", "it is not the top folder of a git clone", ran.last_words)
        raise CannotTell(f"git {words[0]} failed: {ran.last_words or 'it took too long'}")

    async def ask_remote(self, remote: str, ref: str) -> str | None:
        ran = await self._git(("ls-remote", "--", remote, ref), {})
        if ran.code == 0:
            refs = (line.split("\t") for line in ran.stdout.splitlines())
            return next((pair[0] for pair in refs if pair[-1] == ref), None)
        said = _anonymous(ran.stderr).strip()
        if ran.code is None:
            said = f"timed out: no answer within {spoken(self.within_s)}"
        if _OUR_SIDE.search(said):
            raise NoPath(said, ours=True)
        if _NO_PATH.search(said) and _host(await self.read("ls-remote", "--get-url", "--", remote)):
            raise NoPath(said)
        if _REFUSED_US.search(said):
            raise CannotTell(f"the remote wants credentials that the witness lacks: {said}")
        raise Fault("no-answer", "its remote cannot be read", said)

    async def difference(self, ours: str, theirs: str | None, there: str) -> str:
        if theirs is None:
            return f"there is no {there}: it was never pushed, or was deleted"
        if (await self._git(("cat-file", "-e", theirs), _OFFLINE)).code != 0:
            return f"it is behind {there}, by commits that it has not fetched, and may be ahead too"
        counts = await self.read("rev-list", "--left-right", "--count", f"{ours}...{theirs}")
        ahead, behind = counts.split()
        return f"it is {ahead} ahead of and {behind} behind {there}"

    async def _git(self, words: tuple[str, ...], extra: dict[str, str]) -> programs.Ran:
        env = {k: v for k, v in os.environ.items() if not _OTHER_REPOSITORY.fullmatch(k)}
        # Without a ceiling, a folder that has lost its .git would pass as the clone around it.
        env |= _QUIET | extra | {"GIT_CEILING_DIRECTORIES": str(self.path.parent)}
        return await programs.run(["git", "-C", str(self.path), *words], self.within_s, env=env)


def _anonymous(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _host(remote: str) -> str | None:
    """Of a URL, or of ssh's user@host:path. None for a folder or a remote's name."""
    found = re.match(
        r"(?:[\w+]+://(?:[^/]*@)?|(?:[^/:]*@)?(?=[^/]+:(?!//)))(\[.*?\]|[^/:]+)", remote
    )
    return web.remote_host(found[1].strip("[]")) if found else None
