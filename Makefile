PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test test-slow test-install test-gpu lint install benchmark docs lock

demo: install
	$(BIN)/cifar-jax train --config=quickstart

test: install
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

# One core for each worker: trainings that share cores slow each other down badly.
test-slow: install
	PJRT_NPROC=1 $(BIN)/pytest -n 2 --dist loadfile -m slow

test-install:
	tests/install.sh $(or $(FROM),wheel) $(PYTHON)

# A short check of an accelerator, in the Python that has JAX for it.
test-gpu:
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(PYTHON) -m pytest tests/devices/test_any_hardware.py \
		tests/inference/test_inference.py tests/runs/test_stored_formats.py \
		tests/data/augment/test_augment.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs PyTorch in the environment.
benchmark: install
	$(BIN)/python -m benchmarks

docs: install
	$(BIN)/python -m cifar_jax.config.reference > docs/config.md
	$(BIN)/python docs/reference.py > docs/api.md

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-deps -r requirements.lock -e .
	touch $@

# Needs uv. One lock serves every system and Python version.
lock:
	uv pip compile pyproject.toml --extra onnx --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o requirements.lock
