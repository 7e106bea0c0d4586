PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test lint lint-python lint-frontend

run: .venv/installed
	$(BIN)/marginscope serve --demo $(ARGS)

test: .venv/installed-test
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: lint-python lint-frontend

lint-python: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-frontend: .venv/installed node_modules/.package-lock.json
	npm run --silent lint
	npm run --silent typecheck

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "marginscope needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.12")'
	@echo "Installing into .venv. The first time, this takes a few minutes."
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/installed-test: .venv/installed tests/requirements-no-deps.txt
	$(PIP) --editable ".[test]"
	$(PIP) --no-deps --requirement tests/requirements-no-deps.txt
	touch $@

.venv/installed-lint: .venv/installed
	$(PIP) --editable ".[lint,postgres]"
	touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund
