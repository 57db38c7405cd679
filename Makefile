PYTHON ?= python3
BIN := .venv/bin
# A strict editable install links each file, so it is redone when a folder gains or loses one.
FOLDERS := $(shell find api analysis cli dashboards experiments mapping monitor store workloads \
	-type d -not -name __pycache__)

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/ballast demo

test: .venv/installed
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml $(FOLDERS)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(PIP_OPTIONS) --editable ".[test,lint]" \
		--config-settings editable_mode=strict
	touch $@
