PYTHON ?= python3
BIN := .venv/bin
# A strict editable install links each file, so it is redone when a folder gains or loses one.
SOURCES := pyproject.toml setup.py $(wildcard monitor/memory/native/*/*) \
	$(shell find api analysis cli clusters dashboards experiments mapping monitor prediction pytest_plugin store workloads -type d -not -name __pycache__)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_OPTIONS) \
	--config-settings editable_mode=strict --editable

.PHONY: demo docs test test-quick test-long lint

# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

demo: .venv/for-use
	$(BIN)/ballast demo

# A broken link or anchor fails the build.
docs: .venv/for-checks
	$(BIN)/mkdocs build

# More processes than cores, since tests on clusters mostly wait.
test: .venv/for-checks
	$(BIN)/pytest --numprocesses 4 --dist loadfile

test-quick: .venv/for-checks
	$(BIN)/pytest --numprocesses 2 --dist loadfile --quick -rfE

test-long: .venv/for-checks
	$(BIN)/pytest --numprocesses 2 -m long

lint: .venv/for-checks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/for-use: $(SOURCES) | .venv/pyvenv.cfg
	$(INSTALL) .
	touch $@

.venv/for-checks: $(SOURCES) | .venv/pyvenv.cfg
	$(INSTALL) ".[test,lint,docs]"
	touch $@ .venv/for-use
