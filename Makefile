PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench lock

install: .venv/service

# The lock file pins versions; the project says which of them are needed.
.venv/service: pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable .
	touch $@

.venv/development: .venv/service
	$(BIN)/pip install --quiet --no-deps --requirement requirements.lock
	touch $@

demo: .venv/service
	$(BIN)/breakeven demo

test: .venv/development
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/development
	$(BIN)/python -m compileall -q service
	$(BIN)/python benchmarks/run.py $(if $(DATA),--data $(DATA))

lock:
	uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock
