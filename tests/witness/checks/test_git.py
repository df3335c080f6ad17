import os
import shutil
import subprocess

import pytest

from tests.support.checks import Watched, codes
from tests.support.site import Site

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def git(folder, *words):
    return subprocess.check_output(["git", "-C", folder, *words], text=True, stderr=subprocess.PIPE)


def commit(folder, message="change", *, push=False):
    git(folder, "commit", "--allow-empty", "-m", message)
    if push:
        git(folder, "push", "-u", "origin", "HEAD")


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}


@pytest.fixture
def clone(tmp_path, monkeypatch):
    settings = tmp_path / "gitconfig"
    settings.write_text("[user]\nname=test\nemail=test@example.org\n[init]\ndefaultBranch=main\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    git(tmp_path, "init", "--bare", "remote")
    git(tmp_path, "clone", "remote", "site")
    commit(tmp_path / "site", "Publish October", push=True)
    return tmp_path / "site"


@pytest.fixture
def watch(tmp_path, clock, clone):
    return lambda toml="", path="site": Watched(
        tmp_path, clock, f'kind="git"\npath="{path}"\n{toml}'
    )


async def test_a_commit_that_was_never_pushed_is_found(clone, watch):
    assert (await watch()()).verdict == "ok"
    commit(clone)
    git(clone, "update-ref", "refs/remotes/origin/main", "HEAD")  # as if the push had worked
    (finding,) = (await watch()()).findings
    assert finding.detail == "it is 1 ahead of and 0 behind main on origin"
    git(clone, "push", "origin", "main")
    assert (await watch()()).verdict == "ok"


@pytest.mark.parametrize("options", [(), ("--filter=blob:none",), ("--depth=1",)])
async def test_a_clone_behind_by_unfetched_commits_is_found_untouched(
    tmp_path, clone, watch, options
):
    git(tmp_path / "remote", "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", *options, (tmp_path / "remote").as_uri(), "copy")
    commit(clone, push=True)
    before = contents(tmp_path / "copy")
    (finding,) = (await watch(path="copy")()).findings
    assert finding.code == "out-of-sync" and "has not fetched" in finding.detail
    assert contents(tmp_path / "copy") == before


async def test_a_branch_is_compared_with_its_own_upstream(clone, watch):
    git(clone, "switch", "-c", "draft")
    assert "no draft on origin" in (await watch()()).findings[0].detail
    assert (await watch('branch = "main"')()).verdict == "ok"
    git(clone, "branch", "--set-upstream-to", "origin/main")
    assert (await watch()()).verdict == "ok"
    git(clone, "switch", "--detach")
    assert (await watch()()).verdict == "ok"
    assert codes(await watch('branch = "absent"')()) == ["missing"]


async def test_conditions_and_fresh_see_the_last_commit(clone, watch, clock):
    watched = watch('fresh = "1h"\nexpect = "message.contains(claim.title)"')
    clock.step_wall(int(git(clone, "log", "-1", "--format=%ct")) - clock.now_ms() / 1000)
    assert (await watched(claim={"title": "October"})).verdict == "ok"
    clock.skip(3_601)
    assert codes(await watched(claim={"title": "November"})) == ["condition-failed", "stale"]


async def test_what_is_no_clone_is_missing_even_inside_one(tmp_path, clone, watch, monkeypatch):
    (clone / "inner").mkdir()
    git(tmp_path, "init", "unborn")
    monkeypatch.setenv("GIT_DIR", str(clone / ".git"))
    for path in ("site/inner", "absent", "unborn"):
        assert codes(await watch(path=path)()) == ["missing"], path


async def test_a_remote_that_is_gone_is_a_failure(tmp_path, watch):
    shutil.rmtree(tmp_path / "remote")
    assert codes(await watch()()) == ["no-answer"]


async def test_a_remote_that_wants_a_password_prompts_nobody(tmp_path, watch, monkeypatch):
    (tmp_path / "ask").write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    (tmp_path / "ask").chmod(0o755)
    monkeypatch.setenv("GIT_ASKPASS", str(tmp_path / "ask"))
    async with Site() as site:
        site.serve(path="/r/info/refs", status=401, headers={"WWW-Authenticate": "Basic"})
        result = await watch(f'remote = "{site.url}/r"')()
    assert result.verdict == "unknown" and "credentials" in result.doubts[0].detail
    assert not (tmp_path / "asked").exists()


@pytest.mark.parametrize(
    ("said", "code"),
    [("Could not resolve hostname", "unreachable"), ("Connection refused", "no-answer")],
)
async def test_only_a_machine_out_of_reach_has_no_path(clone, watch, monkeypatch, said, code):
    git(clone, "remote", "set-url", "origin", "git@forge.invalid:site.git")
    monkeypatch.setitem(os.environ, "GIT_SSH_COMMAND", f"echo 'ssh: {said}' >&2; false")
    assert codes(await watch()()) == [code]
