import pytest

from tests.channels.board import Board


@pytest.fixture
def board(tmp_path, clock, monkeypatch):
    """Installs the kinds "board" and "faulty", as another package would."""
    (package := tmp_path / "site" / "board-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: board\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[midwatch.channels]\nboard = tests.channels.board:BoardSettings\nfaulty = json:loads\n"
    )
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setattr(Board, "current", Board(clock))
    return Board.current
