# The interpreter that .python-version names, or else python3. The fallback runs outside the
# repository, where pyenv would reject a .python-version that is not installed.
PRINT_EXECUTABLE := -c 'import sys; print(sys.executable)'
PYTHON ?= $(shell python$$(cat .python-version) $(PRINT_EXECUTABLE) 2>/dev/null || (cd / && python3 $(PRINT_EXECUTABLE)))
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --prefer-binary
RESOLVE := uv pip compile pyproject.toml --quiet --upgrade --universal --python-version 3.14 --no-header --no-annotate
PYTEST := $(BIN)/pytest -q -n 2 --dist loadfile
SLOW_TESTS := tests/console/test_in_chromium.py tests/faults tests/kernels/test_kernel_cache.py \
	tests/api/test_schemathesis.py tests/api/test_images.py tests/algorithms/test_handwriting.py \
	tests/interop/test_inference_protocol.py tests/interop/test_transfer.py tests/upgrade \
	tests/rules/test_distillation.py tests/api/test_weighted_jobs.py tests/training/test_sample_weights.py \
	tests/rules/test_neurorule.py tests/learning/test_safety.py tests/api/test_request_limits.py \
	tests/client/test_commands.py tests/api/test_prepare.py
# As in the service. Two test processes with two threads each would spin waiting for one another.
export OPENBLAS_NUM_THREADS := 1

.PHONY: run test test-slow test-postgres lint bench constraints

run: .venv/.run
	$(BIN)/neurode serve $(ARGS)

test: .venv/.test
	$(PYTEST) -m 'not postgres' $(addprefix --ignore=,$(SLOW_TESTS)) $(ARGS)

# These drive Chromium, kill and restart servers, or first train many or large models.
test-slow: .venv/.test
	$(PYTEST) -m 'not postgres' $(SLOW_TESTS) $(ARGS)

# Needs a URL in NEURODE_TEST_POSTGRES, and Postgres's own programs on the PATH.
test-postgres: .venv/.test
	$(PYTEST) -m postgres $(ARGS)

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench DATA=directory ONLY="serving training"
bench: .venv/.bench .venv-mlserver/.installed .venv-autogluon/.installed
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA)) $(ONLY)

constraints:
	$(RESOLVE) --extra mdf --output-file constraints.txt
	$(RESOLVE) --extra test --extra lint --output-file constraints-dev.txt

.venv/.run: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(INSTALL) --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q service
	touch $@

# The kernels compile while pip works, and not in several tests at once.
.venv/.test: .venv/.run constraints-dev.txt
	PYTHONPATH=service $(BIN)/python -m neurode compile & \
		$(INSTALL) --constraint constraints-dev.txt --editable '.[test]' && wait
	touch $@

.venv/.%: .venv/.run constraints-dev.txt
	$(INSTALL) --constraint constraints-dev.txt --editable '.[$*]'
	touch $@

# MLServer 1.7 requires Python below 3.13, and pins old versions of libraries that Neurode needs.
MLSERVER_PYTHON ?= PYENV_VERSION=3.12 python3.12
.venv-mlserver/.installed:
	$(MLSERVER_PYTHON) -m venv --clear .venv-mlserver
	.venv-mlserver/bin/python -m pip install --quiet 'mlserver>=1.7.1' 'mlserver-sklearn>=1.7.1'
	touch $@

# AutoGluon 1.6 requires Python below 3.14.
AUTOGLUON_BASE_PYTHON ?= PYENV_VERSION=3.13 python3.13
.venv-autogluon/.installed:
	$(AUTOGLUON_BASE_PYTHON) -m venv --clear .venv-autogluon
	.venv-autogluon/bin/python -m pip install --quiet 'autogluon.tabular[lightgbm,catboost,xgboost]>=1.6' torch
	touch $@
