PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint page

demo: .venv/.demo
	$(BIN)/mf demo -o mf-demo --force

test: .venv/.dev
	$(BIN)/pytest -q -rs -n auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev frontend/node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	npm --prefix frontend run --silent check

page: frontend/node_modules
	npm --prefix frontend run --silent build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: EXTRAS := train,serve
.venv/.dev: EXTRAS := dev
.venv/.demo .venv/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) -e ".[$(EXTRAS)]"
	touch $@

frontend/node_modules: frontend/package-lock.json
	npm --prefix frontend ci
	touch $@
