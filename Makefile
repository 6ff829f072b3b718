# Needs only Python 3.11 or later. Everything else is installed into .venv on first use.

PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
# `make run GPU=` leaves the GPU libraries out on a machine that has a GPU.
GPU ?= $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo yes)

BIN := $(CURDIR)/.venv/bin
RUN_EXTRAS := $(if $(GPU),gpu,plain)
DEV_EXTRAS := dev+bench$(if $(GPU),+gpu)
CUDA_SOURCES = $(shell find comm kernels service tests -name '*.cu' -o -name '*.cuh' -o -name '*.cc')
comma := ,

.PHONY: run test install lint format types imports constraints tree help

run: .venv/installed-$(RUN_EXTRAS) ## Serve demo streams. ARGS go to `colonnade serve`.
	"$(BIN)/colonnade" serve --demo $(ARGS)

test: install ## Run the tests. ARGS go to pytest.
	"$(BIN)/pytest" --numprocesses=logical --maxprocesses=4 --dist=loadfile $(ARGS)

install: .venv/installed-$(DEV_EXTRAS) ## Install Colonnade and the developer tools.

lint: install ## Check the style of all Python and CUDA.
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/clang-format" --dry-run --Werror $(CUDA_SOURCES) </dev/null

format: install ## Fix what `make lint` can fix by itself.
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .
	"$(BIN)/clang-format" -i $(CUDA_SOURCES)

types: install tree ## Check the source with strict mypy.
	cd build/tree && "$(BIN)/mypy" --config-file ../../pyproject.toml -p colonnade

imports: install tree ## Check that imports run one way, also among the service's folders.
	cd build/tree && "$(BIN)/lint-imports" --no-cache ../../pyproject.toml

constraints: install ## Pin new dependencies. ARGS=--upgrade moves every pin.
	"$(BIN)/uv" pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-annotate --no-header --quiet --output-file constraints.txt $(ARGS)

help: ## List these targets.
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 14

# Static checkers cannot follow setuptools' package-dir mapping, so links show them its result.
tree:
	@mkdir -p build/tree/colonnade
	@cd build/tree/colonnade && ln -sfn ../../../colonnade/*.py ../../../comm ../../../kernels ../../../service .

.venv/installed-%: pyproject.toml constraints.txt | .venv/bin/pip
	"$(BIN)/pip" install --constraint constraints.txt --editable \
		'.$(if $(filter plain,$*),,[$(subst +,$(comma),$*)])'
	@# Or else, from the folder above, Python takes a checkout named colonnade for the package.
	@mkdir -p .venv/package && ln -sfn ../../colonnade .venv/package/
	@for site in .venv/lib/python*/site-packages; do echo ../../../package >"$$site/colonnade.pth"; done
	@touch $@

.venv/bin/pip:
	$(or $(PYTHON),$(error Colonnade needs Python 3.11 or later; name one with PYTHON=/path/to/python)) -m venv .venv
