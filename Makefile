# Needs only Python 3.11 to 3.14, and make. Choose a Python with `make PYTHON=python3.13 ...`.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: up test test-peers test-slow test-wheel lint bench prove release

up: .venv/run.ok
	@exec $(BIN)/midwatch up $(ARGS)

test: .venv/dev.ok
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

test-peers: .venv/dev.ok .peers/hermes/ok
	tests/peers/offline $(BIN)/pytest -m peers -s tests/peers/test_hermes.py tests/peers/test_witness_hermes.py tests/peers/test_attach_hermes.py tests/peers/test_relay_hermes.py tests/peers/test_backup_hermes.py tests/peers/test_gate_hermes.py $(ARGS)

test-slow: .venv/dev.ok .peers/synapse/ok
	$(BIN)/pytest -n 4 --dist worksteal -m "slow and not release" $(ARGS)

test-wheel: .venv/dev.ok
	$(BIN)/pytest -m wheel -v tests/wheel $(ARGS)

lint: .venv/dev.ok
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A missed target makes it exit 1, which must not stop the other benchmarks.
bench: .venv/dev.ok .peers/bench/ok
	-$(BIN)/python -m benchmarks.speed $(ARGS)
	-$(BIN)/python -m benchmarks.console
	$(BIN)/python benchmarks/background.py
	$(BIN)/python benchmarks/meter.py
	$(BIN)/python benchmarks/gate.py
	$(BIN)/python benchmarks/witness.py
	$(BIN)/python benchmarks/witness_home.py
	$(BIN)/python benchmarks/sweep.py

prove: .venv/dev.ok
	$(BIN)/python -m benchmarks.boundaries
	$(BIN)/python -m benchmarks.simulate
	$(BIN)/python -m benchmarks.kills

# What a release must pass besides .ci/run. The figures stay in dist/, beside the wheel.
release: .venv/dev.ok
	mkdir -p dist
	$(BIN)/pytest -m release
	$(BIN)/midwatch drill midwatch --html dist/drill.html
	$(BIN)/midwatch drill radius --limit 2m --record dist/radius.jsonl
	$(BIN)/python -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist .

.venv/pip.ok:
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 15) else "The pinned packages need Python 3.11 to 3.14. Name one with: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	@touch $@

.venv/run.ok: .venv/pip.ok pyproject.toml constraints.txt
	$(PIP) -e .
	@touch $@

.venv/dev.ok: .venv/pip.ok pyproject.toml constraints.txt
	$(PIP) -e '.[dev]'
	@touch $@ .venv/run.ok

.peers/bench/ok: pyproject.toml benchmarks/constraints.txt
	$(PYTHON) -m venv .peers/bench
	.peers/bench/bin/python -m pip install --quiet --disable-pip-version-check -c benchmarks/constraints.txt \
		$$($(PYTHON) -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["dependency-groups"]["bench"])')
	@touch $@

.peers/hermes/ok: tests/peers/hermes-requirements.txt
	$(PYTHON) -m venv .peers/hermes
	.peers/hermes/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

.peers/synapse/ok: tests/channels/matrix/synapse-requirements.txt
	$(PYTHON) -m venv .peers/synapse
	.peers/synapse/bin/python -m pip install --quiet --disable-pip-version-check --no-deps -r $<
	@touch $@
