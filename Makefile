PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
VIEWS := $(shell find labextension/src -type f) package.json

.PHONY: lab install compiled test test-all test-gpu test-quick test-views lint docs reference bench protocol

lab: $(VENV)/.lab
	$(BIN)/jupyter lab notebooks/01-quickstart.ipynb $(LAB_ARGS)

install: $(VENV)/.dev

test: compiled test-views
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m "not long" $(PYTEST_ARGS)

test-all: compiled test-views $(VENV)/ray-oldest $(VENV)/.test-all
	$(BIN)/python -m pytest -n 2 --dist loadgroup $(PYTEST_ARGS)

test-gpu: export IPYRAY_TEST_DEVICE = cuda
test-gpu: compiled
	$(BIN)/python -m pytest --confcutdir tests/end_to_end/gpus tests/end_to_end/gpus $(PYTEST_ARGS)
	$(BIN)/python -m benchmarks.gpu

# The environment has a Node of its own, and installing it has filled node_modules.
test-views: install
	PATH=$(abspath $(BIN)):$$PATH npm test --if-present

# As an installed wheel is. With PYTHONDONTWRITEBYTECODE, each process would compile it anew.
compiled: install
	$(BIN)/python -m compileall -q kernel_ext runtime labextension/ipyray_lab

test-quick: test-views
	$(BIN)/python -m pytest tests --ignore tests/end_to_end --ignore tests/stored $(PYTEST_ARGS)

lint: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH=$(abspath $(BIN)):$$PATH npm run lint

# A broken link or anchor fails it.
docs: install
	$(BIN)/mkdocs build

reference: install
	$(BIN)/python docs/generate.py

bench: compiled
	$(BIN)/pip install --quiet -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks

# An old protoc, because its code runs on every newer protobuf, and a new one's does not.
protocol:
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/pip install --quiet grpcio-tools==1.62.3 mypy-protobuf==3.6.0
	PATH=.venv-protoc/bin:$$PATH python -m grpc_tools.protoc -I runtime --python_out=runtime \
		--mypy_out=quiet:runtime runtime/ipyray_runtime/protocol/*.proto

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.lab: pyproject.toml $(VIEWS) | $(BIN)/python
	$(BIN)/pip install --quiet -e '.[lab]'
	touch $@

$(VENV)/.test-all: $(VENV)/.dev
	$(BIN)/pip install --quiet -e '.[test-all]'
	touch $@

$(VENV)/ray-oldest: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --target $@ 'ray==2.55.*'

# Output is routed differently on ipykernel 6, so some tests put it on a kernel's path.
$(VENV)/.dev: pyproject.toml $(VIEWS) | $(BIN)/python
	$(BIN)/pip install --quiet -e '.[dev]'
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(VENV)/ipykernel6 'ipykernel<7' nest_asyncio
	touch $@ $(VENV)/.lab
