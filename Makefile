# The Python that makes .venv: the first one found that is new enough. Choose another with PYTHON=...
NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
PYTHON ?= $(shell for p in python3 python3.11 python3.12 python3.13 python3.14; do $$p $(NEW_ENOUGH) && echo $$p && break; done)
BIN = .venv/bin
NEED_NETWORK = tests/e2e/test_packaging.py

# For `make images`. BUILD_FLAGS go to the builder as they are.
REGISTRY ?= localhost
TAG ?= $(shell sed -n 's/^appVersion: "\(.*\)"/\1/p' charts/rankscope/Chart.yaml)
BASE_IMAGE ?= python:3.11-slim
BUILDER ?= $(shell docker info >/dev/null 2>&1 && echo docker || echo buildah)
export BUILDAH_ISOLATION ?= chroot

.PHONY: install demo generate lock lint check browser monitoring model pythons mpi tools debian packaging test test-all bench \
	images sbom e2e slurm

install: .venv/installed-demo

demo: .venv/installed-demo
	$(BIN)/rankscope demo

generate: .venv/installed-dev
	$(BIN)/python -m rankscope.api.generate

# The locks are universal, so that they also hold for a BASE_IMAGE with a newer Python. UPGRADE=1 moves every pin.
lock: COMPILE = build/lock/bin/uv pip compile --quiet --no-config --universal --python-version 3.11 --only-binary :all: \
	--generate-hashes --no-annotate --custom-compile-command 'make lock' $(if $(UPGRADE),--upgrade)
lock:
	'$(PYTHON)' -m venv build/lock
	build/lock/bin/pip install --quiet 'uv~=0.13.15'
	build/lock/bin/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' \
		> build/lock/backend.in
	$(COMPILE) build/lock/backend.in --output-file images/build-requirements.txt
	$(COMPILE) pyproject.toml --extra operator --output-file images/operator/requirements.txt
	$(COMPILE) pyproject.toml --extra sidecar --output-file images/sidecar/requirements.txt

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m rankscope.api.generate --check

tools: .venv/installed-dev
	$(BIN)/python -c 'from rankscope_sandbox.tools import ensure_tools; ensure_tools(); ensure_tools(["actionlint"])'

check: lint tools
	tests/loopback.sh $(BIN)/pytest --numprocesses=2 tests/unit tests/release

# The report's tests need Chromium, and say so when they skip for want of it.
browser:
	@if ! command -v chromium >/dev/null && [ "$$(id -u)" = 0 ] && grep -qsx ID=debian /etc/os-release; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core; fi

# For the alerts' tests. Not under systemd, where Debian would start both as services that listen on every address.
monitoring:
	@if ! command -v prometheus-alertmanager >/dev/null && [ "$$(id -u)" = 0 ] && grep -qsx ID=debian /etc/os-release \
		&& [ ! -d /run/systemd/system ]; then apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends prometheus prometheus-alertmanager; fi

# For tests/e2e/test_slurm.py. Not under systemd either.
slurm:
	@if ! command -v slurmctld >/dev/null && [ "$$(id -u)" = 0 ] && grep -qsx ID=debian /etc/os-release \
		&& [ ! -d /run/systemd/system ]; then apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends slurmctld slurmd slurm-client; fi

# For tests/e2e/test_huggingface.py, which runs without a network.
model: .venv/installed-dev
	$(BIN)/hf download --quiet sentence-transformers/all-MiniLM-L6-v2 \
		config.json model.safetensors tokenizer.json tokenizer_config.json

# For tests/probe, which runs the probe in other Pythons and other releases of torch.
pythons: .venv/installed-dev
	$(BIN)/python -m tests.probe.pythons

# For tests/e2e/test_launchers.py, which runs mpirun over sshd.
mpi: .venv/installed-dev
	$(BIN)/python -m tests.e2e.mpi_programs

# apt runs once at a time.
debian:
	$(MAKE) --jobs=1 browser monitoring $(ALSO_FROM_DEBIAN)

packaging: .venv/installed-dev
	$(BIN)/pytest $(NEED_NETWORK)

test: CHOICE = -m 'not long'
test-all: ALSO = model ALSO_FROM_DEBIAN=slurm
test test-all:
	$(MAKE) --jobs=3 --output-sync debian packaging pythons lint tools mpi $(ALSO)
	tests/loopback.sh $(BIN)/pytest --numprocesses=3 --dist=loadfile $(CHOICE) $(addprefix --ignore=,$(NEED_NETWORK))

bench: tools
	tests/loopback.sh $(BIN)/python -m bench

images: image-operator image-sidecar

image-%:
	$(BUILDER) build --file images/$*/Dockerfile --tag '$(REGISTRY)/rankscope-$*:$(TAG)' \
		--build-arg 'BASE_IMAGE=$(BASE_IMAGE)' $(BUILD_FLAGS) .

sbom: sbom-operator sbom-sidecar

# SOURCE is where syft finds the image: by default, in Docker or the registry.
sbom-%: SOURCE = $(REGISTRY)/rankscope-$*:$(TAG)
sbom-%: .venv/installed-tools
	mkdir -p dist
	SYFT_CHECK_FOR_APP_UPDATE=false \
		"$$($(BIN)/python -c 'from rankscope_sandbox.tools import ensure_packages; print(ensure_packages(["syft 1.44.*"]))')/syft" \
		scan '$(SOURCE)' --quiet --output 'spdx-json=dist/rankscope-$*-$(TAG).spdx.json'

# The chart on a real kubelet. tests/node/__init__.py says what it needs.
e2e: .venv/installed-dev
	$(BIN)/pytest tests/node $(ONLY)

# Marks an extra as installed.
.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --editable '.[$*]'
	@touch $@

$(BIN)/pip:
	@'$(PYTHON)' $(NEW_ENOUGH) || { \
		echo "Rankscope needs Python 3.11 or newer. Install it, or name one with 'make PYTHON=/path/to/python'." >&2; exit 1; }
	@'$(PYTHON)' -c 'import venv, ensurepip' 2>/dev/null || { \
		echo "$(PYTHON) cannot make virtual environments. On Debian and Ubuntu, install the package python3-venv." >&2; exit 1; }
	'$(PYTHON)' -m venv .venv
