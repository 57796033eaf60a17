# Each target first installs what it needs into .venv.
PYTHON ?= python3
BIN := .venv/bin

# The environments install without bytecode, which is quicker, and cache it for what they import.
export PYTHONDONTWRITEBYTECODE :=

NEWEST_PYTHON := 3.14

# The voice agent frameworks pin their dependencies, so they have their own environment.
INTEGRATIONS := $(CURDIR)/.venv-integrations
OLDEST_FRAMEWORKS := pipecat-ai==1.15.0 livekit-agents==1.8.10
NEWEST_PIPECAT := pipecat-ai==1.19.0

.PHONY: demo listen test test-newest-python test-integrations lint benchmark benchmark-integrations
.PHONY: install-integrations-wheel

demo: .venv/runtime.stamp
	@echo "Three acted sentences from CREMA-D, as an illustration; credit: edgeser/sample.md"
	$(BIN)/edgeser predict --segments edgeser/sample.wav
	@echo "To try your own voice: make listen"

listen: .venv/runtime.stamp
	$(BIN)/edgeser listen

test: .venv/development.stamp
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile $(PYTEST_ARGS)

# The export tests again, with the newest Python that the dependencies support. It needs micromamba.
test-newest-python: .venv-newest/development.stamp
	.venv-newest/bin/python -m pytest -p no:cacheprovider tests/export tests/training/families/handcrafted/test_classifiers.py

# The plug-ins' tests and examples, on the wheel and outside the checkout. Pipecat's tests run twice,
# the second time with NEWEST_PIPECAT, which has the classifier API and is also the one for mypy.
test-integrations: export ORT_DISABLE_TELEMETRY := 1
test-integrations: install-integrations-wheel
	directory=$$(mktemp -d) && trap 'rm -r "$$directory"' EXIT && \
	cp -r benchmarks examples tests/integrations "$$directory" && cd "$$directory" && \
	$(INTEGRATIONS)/bin/python -m pytest integrations \
		--ignore integrations/test_pipecat_perception.py $(PYTEST_ARGS) && \
	PYTHONPATH=$(INTEGRATIONS)/newest:integrations/stand_ins $(INTEGRATIONS)/bin/python -m pytest \
		integrations --ignore integrations/test_livekit.py -k pipecat $(PYTEST_ARGS)
	PYTHONPATH=$(INTEGRATIONS)/newest $(INTEGRATIONS)/bin/mypy \
		--config-file tests/integrations/mypy.ini --cache-dir $(INTEGRATIONS)/mypy-cache

lint: .venv/development.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/peers.stamp benchmark-integrations
	$(BIN)/python -m benchmarks.speed $(DATA_ROOT)
	$(BIN)/python -m benchmarks.segments default $(DATA_ROOT)
	$(BIN)/python -m benchmarks.segments default $(DATA_ROOT) --memory
	$(BIN)/python -m benchmarks.exported_c
	$(BIN)/python -m benchmarks.handcrafted $(DATA_ROOT) --only speed
	$(BIN)/python -m benchmarks.serve

benchmark-integrations: export ORT_DISABLE_TELEMETRY := 1
benchmark-integrations: install-integrations-wheel
	$(INTEGRATIONS)/bin/python -m benchmarks.plugins $(BENCHMARK_ARGS)

install-integrations-wheel: | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(INTEGRATIONS)
	$(BIN)/uv build --quiet --wheel --clear --out-dir $(INTEGRATIONS)/dist
	$(BIN)/uv pip install --quiet --python $(INTEGRATIONS) --reinstall-package edgeser \
		"$$(echo $(INTEGRATIONS)/dist/*.whl)[pipecat,livekit]" $(OLDEST_FRAMEWORKS) mypy pytest
	$(BIN)/uv pip install --quiet --python $(INTEGRATIONS) --target $(INTEGRATIONS)/newest \
		--no-deps $(NEWEST_PIPECAT)

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install --quiet uv

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# torch comes first, at the version that the tests were run with.
.venv/development.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile torch==2.13.0
	$(BIN)/pip install --quiet --no-compile --editable ".[train,serve,dev]"
	touch $@ .venv/runtime.stamp

# Only silero-vad's ONNX file is used, so its dependencies stay out.
.venv/peers.stamp: .venv/development.stamp
	$(BIN)/pip install --quiet opensmile
	$(BIN)/pip install --quiet --no-deps silero-vad
	touch $@

# conda-forge has a CPU build of torch for this Python, where PyPI has only a CUDA build.
.venv-newest/development.stamp: pyproject.toml
	micromamba create --quiet --yes --prefix ./.venv-newest --channel conda-forge \
		python=$(NEWEST_PYTHON) pip "pytorch=*=cpu_generic*"
	.venv-newest/bin/pip install --quiet --no-compile --editable ".[train]" pytest
	touch $@
