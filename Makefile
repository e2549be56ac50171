BIN := .venv/bin
INSTALLED := .venv/installed
# uv provides the Python of .python-version. Without uv on the PATH, any python3 installs it into .uv.
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
UV_SYSTEM_CERTS ?= true
export UV_SYSTEM_CERTS
CONDA := micromamba create --yes --quiet --override-channels --channel conda-forge

.PHONY: install demo test test-unit lint consumers lock

install: $(INSTALLED)

.uv/bin/uv:
	python3 -m venv --clear .uv
	.uv/bin/pip install --quiet uv

$(INSTALLED): .python-version pyproject.toml requirements.lock | $(filter .uv/%,$(UV))
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --requirements requirements.lock --editable .
	touch $@

demo: $(INSTALLED)
	$(BIN)/python -m training.reco -i examples/events.csv -f 1

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

test-unit: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -m 'not integration'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The programs that the C++ tests build against. Needs micromamba.
consumers: .conda/onnxruntime-1.15.1 .conda/onnxruntime-1.24.2 .conda/root

.conda/onnxruntime-%:
	$(CONDA) --prefix $(CURDIR)/$@ 'onnxruntime-cpp=$*=*cpu*' || (rm -rf $@; false)

.conda/root:
	$(CONDA) --prefix $(CURDIR)/$@ 'root_base=6.40.00' || (rm -rf $@; false)

# Pins the newest releases that pyproject.toml allows.
lock: | $(filter .uv/%,$(UV))
	$(UV) pip compile --quiet --upgrade --universal --python "$$(cat .python-version)" --extra dev --no-annotate \
		--custom-compile-command 'make lock' --output-file requirements.lock pyproject.toml
