PYTHON ?= python3
BIN := .venv/bin
UV := .venv-uv/bin/uv
LOWEST := .venv-lowest
LOWEST_TESTS := $(addprefix tests/, api/test_connection.py api/test_pages.py api/test_predict.py api/test_prometheus.py \
	batch monitoring registry/test_store.py released report tables/test_reading.py test_compiled.py training/importers \
	training/test_families.py training/test_parallel.py)

.PHONY: install demo test test-lowest lint reference bench lock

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

# The oldest release that pyproject.toml allows of each dependency, under tests that between them use every one.
# Old releases warn of their own deprecated calls, so here warnings are no errors.
test-lowest: $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(LOWEST)
	$(UV) pip install --quiet --python $(LOWEST) --resolution lowest-direct --all-extras --requirement pyproject.toml --editable .
	$(UV) pip freeze --quiet --python $(LOWEST) --exclude-editable > $(LOWEST)/lowest.txt
	$(UV) pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/lowest.txt --group test
	$(LOWEST)/bin/pytest -q -n 2 --dist loadfile --override-ini filterwarnings= $(LOWEST_TESTS)

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/development
	$(BIN)/python docs/reference/generate.py

bench: .venv/development
	$(BIN)/python -m compileall -q service
	$(BIN)/python benchmarks/run.py $(if $(DATA),--data $(DATA))

lock:
	uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock
