"""The base install, as users get it: a wheel built from the sdist, and a git URL."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path
from typing import NamedTuple

import pytest

pytestmark = [pytest.mark.wheel, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src/midwatch"
MOST_PACKAGES, MOST_MB = 60, 140
STRAYS = (".peers/peer/x.py", "my-state/operator.token", "bot.toml")
# What only an extra installs, and that extra. Whoever tests a channel brings pytest.
EXTRAS = {
    "psycopg": "postgres",
    "mcp": "mcp",
    "uvicorn": "mcp",
    "slack_sdk": "slack",
    "cryptography": "feishu",
    "google": "feishu",
    "imapclient": "email",
}
# What a config says to need each.
NEEDS = {
    "postgres": 'database = "postgresql:///midwatch?host=/nowhere"',
    "slack": "[channels.slack]",
    "feishu": "[channels.feishu]",
    "email": "[channels.email]",
}


class Installed(NamedTuple):
    python: Path
    packages: Path


def run(*words, cwd=None, check=True, **more):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | more
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, input="")
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def install(python, *words):
    pip = (sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check")
    run(*pip, "install", "--no-compile", *words)


def python_3_13():
    """A pyenv shim is found even where it cannot run."""
    for name in ("python3.13", ROOT / ".peers/python3.13/bin/python3.13"):
        if shutil.which(name):
            code = "import sys; print(sys.executable, end='')"
            if found := run(name, "-c", code, check=False, PYENV_VERSION="3.13").stdout:
                return found
    return None


def files_in(folder):
    found = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in found if path.is_file()}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """What a commit of the working tree would hold, in a clone that someone has worked in."""
    origin, clone = tmp_path_factory.mktemp("origin"), tmp_path_factory.mktemp("clone")
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "--git-dir", origin)
    run("git", "init", "--bare", origin)
    run(*git, "--work-tree", ROOT, "add", "--all", cwd=ROOT)
    run(*git, "--work-tree", ROOT, "commit", "--no-gpg-sign", "--no-verify", "-m", "All", cwd=ROOT)
    run("git", "clone", origin, clone)
    for name in STRAYS:
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_text("not ours")
    return clone


@pytest.fixture(scope="module")
def built(checkout, tmp_path_factory):
    """The sdist, and the wheel that is made from it."""
    tools, dist = tmp_path_factory.mktemp("tools"), tmp_path_factory.mktemp("dist")
    install(sys.executable, "--target", tools, "hatchling")
    build = (sys.executable, "-m", "hatchling", "build", "-d", dist, "-t")
    run(*build, "sdist", cwd=checkout, PYTHONPATH=str(tools))
    (sdist,) = dist.iterdir()
    run("tar", "-xf", sdist, "--strip-components=1", cwd=(tree := tmp_path_factory.mktemp("tree")))
    run(*build, "wheel", cwd=tree, PYTHONPATH=str(tools))
    return sdist, *dist.glob("*.whl")


def new_environment(base, folder, *source):
    run(base, "-m", "venv", "--without-pip", folder)
    install(folder / "bin/python", "-c", ROOT / "constraints.txt", *source)
    return Installed(folder / "bin/python", *folder.glob("lib/python3.*/site-packages"))


@pytest.fixture(scope="module")
def from_wheel(built, tmp_path_factory):
    base = python_3_13() or sys.executable
    return new_environment(base, tmp_path_factory.mktemp("wheel"), built[1])


@pytest.fixture(scope="module")
def from_git(checkout, tmp_path_factory):
    """It borrows its dependencies from the tests' own Python, which saves a third of the time."""
    url = f"git+{checkout.as_uri()}"
    made = new_environment(sys.executable, tmp_path_factory.mktemp("git"), "--no-deps", url)
    (made.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return made


@pytest.fixture(params=["from_wheel", "from_git"])
def installed(request):
    return request.getfixturevalue(request.param)


def test_the_sdist_holds_nothing_that_merely_lies_in_the_checkout(built):
    with tarfile.open(built[0]) as archive:
        tops = {name.split("/")[1] for name in archive.getnames()}
    described = {"PKG-INFO", "pyproject.toml", "README.md", "LICENSE", ".gitignore"}
    assert tops == described | {"src", "docs", "examples", "constraints.txt"}


def test_the_wheel_is_tried_on_python_3_13(from_wheel):
    if not python_3_13():
        pytest.skip("there is no python3.13")
    assert run(from_wheel.python, "-V").stdout.startswith("Python 3.13.")


def test_every_file_is_installed(installed):
    assert files_in(installed.packages / "midwatch") == files_in(SOURCE)


def test_the_base_install_is_small(from_wheel):
    count = len(list(from_wheel.packages.glob("*.dist-info")))
    size_mb = sum(map(len, files_in(from_wheel.packages).values())) / 1e6
    print(f"{count} packages, and {size_mb:.0f} MB without bytecode")
    assert count <= MOST_PACKAGES and size_mb <= MOST_MB


def test_it_does_its_main_job_in_an_empty_folder(installed, tmp_path):
    visitor = (ROOT / "tests/peers/offline", installed.python, ROOT / "tests/wheel/visitor.py")
    seen = json.loads(run(*visitor, cwd=tmp_path).stdout)
    assert (seen["reply"], seen["verdict"], seen["exit"]) == (["answered", "hello"], "ok", 0)
    for process in ("gateway", "witness"):
        page = seen[process]
        assert (page["logged_in"], page["described"]) == (True, f"Midwatch {process}")
        assert "/static/style.css" in page["static"]
        for path, text in page["static"].items():
            assert text == (SOURCE / f"console{path}").read_text("utf-8")


def test_only_the_features_of_an_extra_import_what_it_installs(from_wheel, tmp_path):
    script = ROOT / "tests/wheel/importer.py"
    lacking = json.loads(run(from_wheel.python, script, cwd=tmp_path).stdout)
    assert lacking.pop("midwatch.conformance") == "pytest"
    assert lacking.pop("midwatch.store.moving") == "psycopg"
    for module, package in lacking.items():
        assert EXTRAS.get(package) in module.split("."), f"{module} needs {package}"


@pytest.mark.parametrize("extra", sorted(set(EXTRAS.values())))
def test_a_feature_that_needs_an_extra_names_it(from_wheel, tmp_path, extra):
    config = f'listen = "127.0.0.1:0"\nagent.kind = "echo"\n{NEEDS.get(extra, "")}\n'
    (tmp_path / "gateway.toml").write_text(config)
    words = ("gateway",) if extra in NEEDS else ("mcp", "tools", "--", "true")
    done = run(from_wheel.python.with_name("midwatch"), *words, cwd=tmp_path, check=False)
    assert (done.returncode, f"[{extra}]" in done.stderr) == (2, True), done.stderr
