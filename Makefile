PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv
READY := $(VENV)/.ready
LOCK := $(UV) pip compile --quiet --no-header --no-annotate --python-version 3.11
FAST_TESTS := tests/language tests/files --ignore tests/files/test_sources_agree.py \
	tests/runtime/test_metrics.py tests/shell/test_completion.py tests/statements/test_database.py
DEEPCTR := --deepctr-python build/deepctr/bin/python

# Tests start hundreds of processes, and each would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-fast test-release lint check docs bench bench-extremes lock clean

setup: $(READY)

$(UV):
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

# Compiled bytecode halves the time that importing TensorFlow takes.
$(READY): pyproject.toml requirements.lock | $(UV)
	$(UV) pip install --quiet --python $(VENV) --compile-bytecode -r requirements.lock
	$(UV) pip install --quiet --python $(VENV) --no-deps --editable .
	touch $@

demo: $(READY)
	$(BIN)/sqlrec -f examples/quickstart.sql

# Tests run side by side, where a library's idle threads would spin on each other's cores.
test test-fast test-release: export OMP_WAIT_POLICY = passive
test test-fast test-release: export OPENBLAS_NUM_THREADS = 1

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-fast: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(FAST_TESTS)

# What earlier releases made is kept in build/releases, or in SQLREC_TEST_RELEASES.
test-release: $(READY)
	$(BIN)/pytest --confcutdir tests/release -o pythonpath=tests/release tests/release

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

check: lint test

docs: $(READY)
	$(BIN)/python -m sqlrec.shell.reference > docs/options.md

build/deepctr/.ready: benchmarks/peers/deepctr.lock | $(UV)
	$(UV) venv --quiet --clear --python 3.11 build/deepctr
	$(UV) pip install --quiet --python build/deepctr --compile-bytecode -r $<
	touch $@

build/torch/.ready:
	$(PYTHON) -m venv --clear build/torch
	build/torch/bin/pip install --quiet torch==2.13.0 numpy
	touch $@

bench: $(READY) build/deepctr/.ready build/torch/.ready
	$(BIN)/python benchmarks/training.py $(DEEPCTR) --torch-python build/torch/bin/python $(BENCH_ARGS)

bench-extremes: $(READY) build/deepctr/.ready
	$(BIN)/python benchmarks/extremes.py $(DEEPCTR)

# cluster, databases, defaults, embeddings, files, l2, recommend, scoring, serve, zoo
bench-%: $(READY)
	PYTHONPATH=tests $(BIN)/python benchmarks/$*.py $(BENCH_ARGS)

lock: | $(UV)
	$(LOCK) --universal --all-extras pyproject.toml -o requirements.lock
	$(LOCK) benchmarks/peers/deepctr.in -o benchmarks/peers/deepctr.lock

clean:
	rm -rf $(VENV) build dist .mypy_cache .pytest_cache .ruff_cache .hypothesis
