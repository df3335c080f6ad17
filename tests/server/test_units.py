import os
import plistlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from midwatch.core.errors import ConfigError
from midwatch.server import config as gateway_config
from midwatch.server import units
from midwatch.server.witness import config as witness_config
from tests.support.process import midwatch

AWKWARD = "my 100%h $HOME & <é日本> 'a' \"b\" [c]\\"
GATEWAY = 'api_token = "${OPERATOR}"\ndrain = "2m"\n[agent]\nkind = "echo"\n'
CHECK = '[[checks]]\nname = "gw"\nkind = "midwatch"\nhome = "$${LITERAL}"\n'
WITNESS = CHECK + '[[recipients]]\nname = "on-call"\nurl = "${PAGER}"\n'

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")


@pytest.fixture
def configs(tmp_path):
    (folder := tmp_path / AWKWARD).mkdir()
    (folder / "gateway.toml").write_text(GATEWAY)
    (folder / "witness.toml").write_text(WITNESS)
    return [folder / "gateway.toml", folder / "witness.toml"]


def verify(path, **env):
    command = ["systemd-analyze", "verify", "--man=no", "--recursive-errors=no", path]
    ran = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return re.sub(r".*Special user nobody.*\n", "", ran.stdout + ran.stderr)  # if that is us


@needs_systemd
@pytest.mark.parametrize("system", [False, True])
def test_systemd_reads_awkward_paths_as_they_are(configs, tmp_path, system):
    done = units.install(configs, "systemd", system=system, to=tmp_path)
    for unit, other, stop in zip(done.units, done.units[::-1], ("2min 20s", "30s"), strict=True):
        assert verify(unit.path) == ""
        parsed = verify(unit.path, SYSTEMD_LOG_LEVEL="debug")
        assert f"WorkingDirectory: {configs[0].parent}\n" in parsed
        assert f"TimeoutStopSec: {stop}\n" in parsed
        assert "KillMode: mixed" in parsed
        assert "Restart: always" in parsed
        assert ("ExecReload" in parsed) == (unit.process == "witness")
        assert ("\tUser: " in parsed) == system
        text = Path(unit.path).read_text()
        assert "StartLimitIntervalSec=0" in text
        assert f'100%%h $$HOME & <é日本> \'a\' \\"b\\" [c]\\\\/{unit.process}.toml"\n' in text
        assert f'"b" \\[c]\\\\/{unit.process}.env\n' in text
        assert f"midwatch-{other.process}" not in text


@needs_systemd
@pytest.mark.parametrize("folder", ["a b%n é", AWKWARD])
def test_python_itself_may_be_in_an_awkward_place(configs, tmp_path, monkeypatch, folder):
    (python := tmp_path / "env" / folder / "python").parent.mkdir(parents=True)
    python.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    assert verify(units.install(configs, "systemd", to=tmp_path).units[0].path) == ""


def test_a_launchd_job_gets_its_variables_and_its_config(configs, tmp_path):
    configs[1].write_text(WITNESS.replace("$${LITERAL}", "${PLACE}"))
    (unit,) = units.install(configs[1:], "launchd", to=tmp_path).units
    job = plistlib.loads(Path(unit.path).read_bytes())
    assert (job["KeepAlive"], job["ExitTimeOut"], job["Label"]) == (True, 30, "midwatch-witness")
    Path(unit.environment_file).write_text("PLACE='a $b'\nPAGER='no url'\n")
    ran = subprocess.run(
        job["ProgramArguments"],
        cwd=job["WorkingDirectory"],
        env=job["EnvironmentVariables"],
        capture_output=True,
        text=True,
    )
    assert f"{configs[1]}: recipients[on-call].url: must be a URL" in ran.stderr


@pytest.mark.parametrize("format", ["systemd", "launchd"])
def test_secrets_are_named_and_never_written(configs, tmp_path, monkeypatch, format):
    monkeypatch.setenv("OPERATOR", "very-secret-token")
    gateway, witness = units.install(configs, format, to=tmp_path).units
    assert (gateway.unset, witness.unset) == (["OPERATOR"], ["PAGER"])
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any("very-secret-token" in path.read_text() for path in files)
    private = Path(gateway.environment_file)
    assert private.stat().st_mode & 0o777 == 0o600

    private.write_text("OPERATOR='mine'\n")
    private.chmod(0o644)
    again = units.install(configs, format, to=tmp_path).units[0]
    assert (again.unset, private.read_text()) == ([], "OPERATOR='mine'\n")
    assert "chmod 600" in again.notes[0]


@pytest.mark.parametrize("format", ["systemd", "launchd"])
def test_only_its_own_untouched_unit_is_replaced(configs, tmp_path, format):
    def install(config=configs[0]):
        return units.install([config], format, to=tmp_path).units[0]

    assert [install().state, install().state] == ["written", "unchanged"]
    configs[0].write_text(GATEWAY.replace("2m", "3m"))
    assert install().state == "updated"
    assert install(Path(shutil.copy(configs[0], tmp_path))).state == "taken"

    path = Path(install().path)
    for edited in (path.read_text().replace("200", "999"), path.read_text() + "\n", ""):
        path.write_text(edited)
        assert (install().state, path.read_text()) == ("edited", edited)
    path.unlink()
    path.symlink_to(os.devnull)
    assert (install().state, path.is_symlink()) == ("edited", True)


@pytest.mark.parametrize(
    ("name", "toml", "error"),
    [
        ("w.toml", CHECK, "nobody would be told"),
        ("w.toml", 'heartbeat = "${UNSET}"\n' + CHECK, "would refuse to start"),
        ("g.toml", '[agent]\nkind = "eco"', "Did you mean 'echo'"),
        ("g\nUser=root.toml", GATEWAY, "a character that a unit cannot"),
    ],
)
def test_no_unit_is_written_that_could_not_run(tmp_path, name, toml, error):
    (tmp_path / name).write_text(toml)
    with pytest.raises(ConfigError, match=error):
        units.install([tmp_path / name], "systemd", to=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


async def test_a_machine_with_only_a_witness_is_told_how_to_enable_it(tmp_path):
    def service():
        env = {"XDG_CONFIG_HOME": str(tmp_path)}
        return midwatch("service", "--format", "systemd", cwd=tmp_path, env=env)

    assert (await service()).code == 2
    (tmp_path / "witness.toml").write_text(WITNESS)
    said = await service()
    (unit,) = (tmp_path / "systemd/user").iterdir()
    assert (said.code, unit.name) == (0, "midwatch-witness.service")
    assert "Set PAGER in" in said.out
    assert "  loginctl enable-linger\n" in said.out
    assert "  systemctl --user enable --now midwatch-witness.service\n" in said.out
    unit.write_text("[Service]\n")
    assert (await service()).code == 1


def test_the_compose_configs_fit_each_other(monkeypatch):
    monkeypatch.setenv("MIDWATCH_TOKEN", "the-operator-token")
    monkeypatch.setenv("MIDWATCH_READ_TOKEN", "the-read-token")
    monkeypatch.setenv("MIDWATCH_RECIPIENT", "json://127.0.0.1/pages")
    monkeypatch.setenv("MIDWATCH_HEARTBEAT", "http://127.0.0.1/beat")
    folder = Path(__file__).parents[2] / "examples/compose"
    gateway = gateway_config.load(folder / "gateway.toml").process
    check = witness_config.load(folder / "witness.toml").plan.checks["gateway"]
    assert check.url == f"http://{gateway.hosts[0]}:{gateway.listen.port}"
    assert check.token == gateway.read_token
