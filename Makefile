PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench screenshots postgres pgbouncer node

demo: .venv/package postgres
	$(BIN)/pgconsole demo

test: .venv/dev postgres pgbouncer examples/node/node_modules
	$(BIN)/pytest -q --numprocesses 3 --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench postgres
	@command -v redis-server >/dev/null || scripts/install-system-package redis-server redis
	$(BIN)/python -m benchmarks $(ARGS)

screenshots: .venv/package postgres
	$(BIN)/python screenshots/capture.py

postgres: .venv/package
	@$(BIN)/python -c 'from pgconsole.db.server import find_binaries; find_binaries()' 2>/dev/null \
		|| [ -n "$$PGCONSOLE_PG_BIN" ] || scripts/install-system-package postgresql postgresql@17

pgbouncer:
	@PATH="$$PATH:/usr/sbin" command -v pgbouncer >/dev/null || scripts/install-system-package pgbouncer pgbouncer

node:
	@command -v npm >/dev/null || scripts/install-system-package npm node

examples/node/node_modules: examples/node/package.json | node
	cd examples/node && npm install --silent --no-audit --no-fund
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "pgconsole needs Python 3.11 or newer: make PYTHON=python3.13")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/install-system-package python3-venv python
	$(PYTHON) -m venv .venv

.venv/package: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/dev .venv/bench: .venv/%: pyproject.toml .venv/package
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
