BIN := .venv/bin
DESKTOP := $(shell cat egp3d/app/debian-packages.txt)
# uv finds or downloads the interpreter that .python-version names. Without uv on PATH, it is installed in .tools.
UV := $(or $(shell command -v uv),.tools/bin/uv)
PYTHON ?= $(shell cat .python-version)
VENV := .venv/python-$(shell cat .python-version)
# Unlike pip, uv leaves bytecode to the first import, which makes that start several times slower.
INSTALL := $(UV) pip install --python .venv --compile-bytecode --editable

.PHONY: run test graphs

run: .venv/app
	@scripts/system-packages $(DESKTOP)
	@$(MAKE) --no-print-directory .venv/orbbec || echo "Continuing without the Orbbec SDK." >&2
	$(BIN)/egp3d $(ARGS)

test: .venv/dev
	@scripts/system-packages $(DESKTOP) xvfb xauth git locales libusb-1.0-0
	$(BIN)/egp3d devices --install orbbec
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(if $(filter Linux,$(shell uname)),xvfb-run -a -s "-screen 0 1600x1000x24") $(BIN)/pytest $(ARGS)

# After any change to network.py or refiner.py in egp3d/models/live.
graphs: .venv/dev
	$(BIN)/python -m egp3d.models.live.onnx_export

# python3 runs outside this directory, where pyenv does not insist on the version in .python-version.
.tools/bin/uv:
	@(cd / && python3 -c 'import ensurepip') 2>/dev/null || scripts/system-packages python3-venv
	cd / && python3 -m venv "$(CURDIR)/.tools"
	.tools/bin/pip install --quiet uv

# The version is in the stamp's name, so an environment of another Python version is replaced.
$(VENV): | $(UV)
	$(UV) venv --clear --python $(PYTHON) .venv
	@touch $@

.venv/app: pyproject.toml $(VENV)
	$(INSTALL) ".[realsense]"
	@touch $@

.venv/dev: pyproject.toml $(VENV)
	$(INSTALL) ".[dev,realsense]"
	@touch $@ .venv/app

.venv/orbbec: .venv/app
	$(BIN)/egp3d devices --install orbbec
	@touch $@
