PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv
READY := $(VENV)/.ready
LOCK := $(UV) pip compile --quiet --no-header --no-annotate --python-version 3.11
PAGE_TOOLS := node_modules/.package-lock.json
FAST_TESTS := tests/language tests/files --ignore tests/files/test_sources_agree.py \
	tests/runtime/test_metrics.py tests/shell/test_completion.py tests/statements/test_database.py
LOWEST := build/lowest
EXAMPLE_TESTS := tests/project/test_examples.py \
	tests/project/test_docs.py::test_quickstart \
	tests/manual \
	tests/shell/test_notebook.py::test_the_tour_runs \
	tests/statements/test_own_models.py::test_an_example_trains_and_loads_like_a_built_in
# Each extra's smoke test, and the tests of what differs most between a library's versions
LOWEST_TESTS := tests/lowest tests/statements/test_optimize.py tests/stages/test_spark.py \
	tests/families/test_boosters.py tests/runtime/test_hashes.py \
	tests/serving/test_server.py::test_a_body_that_is_not_json
# A longer time limit, for tests that install a whole environment or replay a whole log
PATIENT := -o faulthandler_timeout=1800
DEEPCTR := --deepctr-python build/deepctr/bin/python

# Tests start hundreds of processes, and each would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo lint check docs outputs site lock clean
.PHONY: test test-fast test-image test-install test-long test-lowest test-release
.PHONY: bench bench-catalogues bench-defaults bench-extremes

setup: $(READY) $(PAGE_TOOLS)

$(UV):
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

# Compiled bytecode halves the time that importing TensorFlow takes.
COMPILE ?= --compile-bytecode
$(READY): pyproject.toml requirements.lock | $(UV)
	$(UV) pip install --quiet --python $(VENV) $(COMPILE) -r requirements.lock
	$(UV) pip install --quiet --python $(VENV) --no-deps --editable .
	touch $@

# The console's formatter and linter, and the tests' check of its accessibility
$(PAGE_TOOLS): package-lock.json
	npm ci --silent --ignore-scripts

demo: $(READY)
	$(BIN)/sqlrec -f examples/quickstart.sql
	$(BIN)/sqlrec -f examples/lists.sql

# Tests run side by side, where a library's idle threads would spin on each other's cores.
TESTS := test test-fast test-image test-install test-long test-lowest test-release
$(TESTS): export OMP_WAIT_POLICY = passive
$(TESTS): export OPENBLAS_NUM_THREADS = 1

test: $(READY) $(PAGE_TOOLS)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-fast: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(FAST_TESTS)

# The variants that do not fit in CI's time, such as the whole database suite on Spark
test-long: $(READY)
	$(BIN)/pytest $(PATIENT) --numprocesses 2 --dist loadfile -m long

# It needs root, runc and debootstrap, and keeps the image's layers in build/image.
test-image: $(READY)
	$(BIN)/pytest $(PATIENT) -s tests/image

# What earlier releases made is kept in build/releases, or in SQLREC_TEST_RELEASES.
test-release: $(READY)
	$(BIN)/pytest $(PATIENT) --confcutdir tests/release -o pythonpath=tests/release tests/release

test-install: $(READY)
	$(BIN)/pytest $(PATIENT) -s tests/install

# Each library that pyproject.toml names is at its lower bound. The others are as new as those allow.
$(LOWEST)/.ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python 3.11 $(@D)
	$(LOCK) --resolution lowest-direct --extra all --extra spark pyproject.toml -o $(@D)/versions.txt
	$(UV) pip install --quiet --python $(@D) -r $(@D)/versions.txt --editable '.[dev]'
	touch $@

test-lowest: $(LOWEST)/.ready
	PATH="$(abspath $(LOWEST))/bin:$$PATH" \
		pytest --numprocesses 2 --dist loadfile $(FAST_TESTS) $(EXAMPLE_TESTS) $(LOWEST_TESTS)

lint: $(READY) $(PAGE_TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	npx biome ci --error-on-warnings

check: lint test

docs: $(READY)
	$(BIN)/python -m sqlrec.shell.reference

# Runs the manual's examples, and replaces any output that is out of date with what they print.
outputs: $(READY)
	SQLREC_REWRITE_OUTPUTS=1 $(BIN)/pytest --numprocesses 2 tests/manual

# The build fails on a broken link, or a page that mkdocs.yml does not list.
site: $(READY)
	rm -rf build/site-source
	mkdir -p build/site-source
	cp -R *.md docs examples build/site-source
	$(BIN)/mkdocs build

build/%/.ready: benchmarks/peers/%.lock | $(UV)
	$(UV) venv --quiet --clear --python 3.11 $(@D)
	$(UV) pip install --quiet --python $(@D) --compile-bytecode -r $<
	touch $@

build/torch/.ready:
	$(PYTHON) -m venv --clear build/torch
	build/torch/bin/pip install --quiet torch==2.13.0 numpy
	touch $@

bench: $(READY) build/deepctr/.ready build/torch/.ready
	$(BIN)/python benchmarks/training.py $(DEEPCTR) --torch-python build/torch/bin/python $(BENCH_ARGS)

bench-extremes: $(READY) build/deepctr/.ready
	$(BIN)/python benchmarks/extremes.py $(DEEPCTR)

bench-defaults: $(READY) build/tabular/.ready
	$(BIN)/python benchmarks/defaults.py --peers-python build/tabular/bin/python $(BENCH_ARGS)

bench-catalogues: $(READY) build/fastapi/.ready
	$(BIN)/python benchmarks/catalogues.py --fastapi-python build/fastapi/bin/python $(BENCH_ARGS)

bench-recommend: $(READY) build/rectools/.ready
	$(BIN)/python benchmarks/recommend.py $(BENCH_ARGS)

# Any other script of benchmarks/
bench-%: $(READY)
	PYTHONPATH=tests $(BIN)/python benchmarks/$*.py $(BENCH_ARGS)

lock: | $(UV)
	$(LOCK) --universal --all-extras pyproject.toml -o requirements.lock
	$(LOCK) benchmarks/peers/deepctr.in -o benchmarks/peers/deepctr.lock
	$(LOCK) benchmarks/peers/fastapi.in -o benchmarks/peers/fastapi.lock
	$(LOCK) benchmarks/peers/tabular.in -o benchmarks/peers/tabular.lock
	$(LOCK) benchmarks/peers/rectools.in -o benchmarks/peers/rectools.lock

clean:
	rm -rf $(VENV) node_modules build dist .mypy_cache .pytest_cache .ruff_cache .hypothesis
