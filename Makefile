PYTHON ?= python3
EXPERIMENT ?= quickstart
BIN := .venv/bin

.PHONY: benchmark test dashboard report speed

benchmark: .venv/.installed
	$(BIN)/harness run $(EXPERIMENT)

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadscope

dashboard: .venv/.installed
	$(BIN)/harness dashboard

report: .venv/.installed
	$(BIN)/harness report

speed: .venv/.installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.installed
