"""The wrong file, where a user names one or an agent keeps one, is refused unread."""

import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from midwatch.core import toml
from midwatch.core.errors import MidwatchError, TooLarge
from midwatch.gate import traces
from midwatch.homes import gateway
from midwatch.homes.hermes import wiring
from midwatch.homes.openclaw import LOCKS
from midwatch.homes.openclaw.gateway import lock
from midwatch.homes.tables import UnknownLayout

VIDEO = b"\0\0\0 ftypisom\0\0\2\0isomiso2avc1mp41"
DATABASE = b"SQLite format 3\0\x10\0\1\1\0@  \0\0\0\2\x8f"

pipes = pytest.mark.skipif(os.name != "posix", reason="needs named pipes")


def sparse(path, size, head=b""):
    with path.open("wb") as file:
        file.write(head)
        file.truncate(size)
    return path


def runs(path):
    return list(traces.read(path))


@pytest.mark.parametrize("head", [VIDEO, DATABASE])
def test_a_video_or_a_database_is_not_taken_for_badly_saved_text(tmp_path, head):
    with pytest.raises(MidwatchError, match="is not a text file"):
        toml.read_toml(sparse(tmp_path / "a", 999, head))


@pytest.mark.parametrize(
    ("size", "said"), [(traces.MOST_BYTES + 1, "Split it"), (traces.MOST_BYTES, "not a text file")]
)
def test_a_huge_or_wrong_trace_is_refused_unread(tmp_path, size, said):
    tracemalloc.start()
    try:
        with pytest.raises(MidwatchError, match=said):
            runs(sparse(tmp_path / "a", size, VIDEO))
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pipes
def test_a_pipe_that_a_user_names_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "a")
    with ThreadPoolExecutor() as pool:
        pool.submit(pipe.write_text, '[{"role": "user", "content": "hi"}]')
        assert len(runs(pipe)) == 1


@pipes
def test_a_pipe_in_a_home_holds_up_no_check(tmp_path):
    os.mkfifo(tmp_path / "store.json")
    assert not gateway.is_home(tmp_path)
    (held := tmp_path / LOCKS.replace("*", "a")).parent.mkdir(parents=True, exist_ok=True)
    os.mkfifo(held)
    with pytest.raises(UnknownLayout, match="does not name a process"):
        lock(tmp_path)


def test_a_profile_s_name_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", str(tmp_path))
    sparse(tmp_path / "active_profile", 3_000_000)
    with pytest.raises(TooLarge, match="active_profile"):
        wiring.read(None)


def test_an_env_file_is_resolved_in_one_pass(tmp_path, monkeypatch):
    """To copy the environment for each variable takes minutes at the file's limit."""
    copies = []

    class Counted(dict):
        def __iter__(self):
            return super().__iter__()

        def keys(self):
            copies.append(1)
            return super().keys()

    lines = [f"A{n}=${{A{n - 1}:-1}}" for n in range(100)]
    (tmp_path / ".env").write_text("\n".join([*lines, "TELEGRAM_BOT_TOKEN=${A99}:${SHELLS}"]))
    monkeypatch.setattr(os, "environ", Counted(SHELLS="a" * 35, A99="2"))
    assert wiring.read(tmp_path).bots[0].token == "1:" + "a" * 35
    assert len(copies) < 10
