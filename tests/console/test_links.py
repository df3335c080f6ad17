import json

import pytest

from midwatch.cli.console import console
from midwatch.core.errors import ConfigError, Unavailable


async def test_a_printed_link_logs_in_with_its_role(real_rig, visitor, capsys):
    await real_rig.start("")
    for read_only in (False, True):
        console(config=real_rig.folder / "gateway.toml", read_only=read_only, json=True)
        seen = await visitor.get(json.loads(capsys.readouterr().out)["gateway"])
        assert seen.status == 200 and ("read-only" in seen.text) == read_only


async def test_one_token_that_cannot_be_had_does_not_withhold_the_other_link(real_rig, capsys):
    await real_rig.start("")
    config, beside = real_rig.folder / "gateway.toml", real_rig.folder / "witness.toml"
    beside.write_text('api_token = "${NOT_SET_HERE}"\n')
    assert console(config=config, json=True) == 2
    out, err = capsys.readouterr()
    assert "/login?pass=" in json.loads(out)["gateway"] and "NOT_SET_HERE" in err
    await real_rig.stop()
    with pytest.raises(ConfigError, match="NOT_SET_HERE"):
        console(config=config)
    beside.unlink()
    with pytest.raises(Unavailable, match="not running"):
        console(config=config)
