PYTHON ?= $(shell python3.11 -c "" 2>/dev/null && echo python3.11 || echo python3)
# The newest Python that ONNX Runtime has wheels for.
NEWEST_PYTHON ?= python3.14
BIN := .venv/bin
PLUGINS := $(patsubst %/pyproject.toml,%,$(wildcard plugins/*/pyproject.toml))
RUN_PLUGINS := plugins/onnx plugins/serve plugins/edge-tiers \
	$(if $(filter Darwin,$(shell uname -s)),plugins/apple,plugins/nvidia plugins/cpufreq)
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# pip compiles what it installs, but not an editable checkout, which Python may never cache.
COMPILE := @$(BIN)/python -m compileall -q src $(PLUGINS:%=%/src)
RECIPES := pyproject.toml $(PLUGINS:%=%/pyproject.toml) constraints.txt

# The shell gets IMAGES as a variable, so no character in a folder's name is ever run.
override IMAGES := $(value IMAGES)
export IMAGES

.PHONY: run test test-arm test-arm-long lint check-install bench campaign mutate

run: .venv/.installed
	@$(BIN)/thermogate fetch
	@$(BIN)/python scripts/demo.py "$$IMAGES"

test: lint
	$(BIN)/thermogate fetch
	$(BIN)/pytest -m "not model"
	$(BIN)/pytest -m model

test-arm: .venv/.installed-dev
	$(BIN)/python scripts/arm_test.py

test-arm-long: .venv/.installed-dev
	$(BIN)/python scripts/arm_test.py --long

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install:
	$(PYTHON) scripts/check_install.py $(PYTHON) wheels
	$(PYTHON) scripts/check_install.py $(NEWEST_PYTHON) git
	$(PYTHON) scripts/check_install.py $(PYTHON) wheels --oldest

bench: .venv/.installed-dev
	$(BIN)/thermogate fetch
	$(BIN)/python benchmarks/run.py $(ONLY)

campaign: .venv/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m campaign $(SEED)

mutate: .venv/.installed-dev
	$(BIN)/pytest tests/campaign/mutations.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: $(RECIPES) | $(BIN)/pip
	@echo "Installing into .venv; the first time takes a minute or two."
	$(INSTALL) -e ".[fleet,report]" $(RUN_PLUGINS:%=-e ./%)
	$(COMPILE)
	@touch $@

.venv/.installed-dev: $(RECIPES) | $(BIN)/pip
	@echo "Installing everything into .venv; building llama.cpp takes several minutes."
	$(INSTALL) -e ".[dev,fleet,report,speech]" $(PLUGINS:%=-e ./%)
	@# In a folder of their own, for the reason in tests/timm_ladder.py.
	$(INSTALL) --no-deps --upgrade --target .venv/timm timm torchvision
	$(COMPILE)
	@touch $@ .venv/.installed
