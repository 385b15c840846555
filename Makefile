PYTHON ?= python3
BIN := .venv/bin
UV := .venv-uv/bin/uv
# Between them these use every dependency, and a real server.
DEPENDENCY_TESTS := $(addprefix tests/, api/test_connection.py api/test_pages.py api/test_predict.py \
	api/test_prometheus.py api/test_reload.py api/test_tracing.py batch cli/test_config.py log monitoring registry/test_store.py \
	released report tables/test_reading.py tables/test_statistical.py test_compiled.py training/importers \
	training/test_families.py training/test_parallel.py)

.PHONY: install demo test test-slow test-lowest test-newest lint reference bench lock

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
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

test-slow: .venv/development
	$(BIN)/pytest -q -n 2 --dist loadfile -m slow

# The oldest or the newest release that pyproject.toml allows of each dependency, in an environment of its own.
# Libraries warn of each other's deprecated calls, which break nothing yet, so here warnings are no errors.
test-lowest: RESOLUTION := lowest-direct
test-newest: RESOLUTION := highest
test-lowest test-newest: test-%: $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .venv-$*
	$(UV) pip install --quiet --python .venv-$* --resolution $(RESOLUTION) --all-extras --requirement pyproject.toml --editable .
	$(UV) pip freeze --quiet --python .venv-$* --exclude-editable > .venv-$*/versions.txt
	$(UV) pip install --quiet --python .venv-$* --constraint .venv-$*/versions.txt --group test
	.venv-$*/bin/pytest -q -n 2 --dist loadfile --override-ini filterwarnings= $(DEPENDENCY_TESTS)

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
