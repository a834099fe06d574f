# Each target makes the virtual environment that it needs. All it takes is Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint lint-python lint-plugin benchmark speedup clean

demo: $(VENV)/.has-demo
	@mkdir -p build
	$(BIN)/eqsel opt examples/branch.ll examples/demo.ll -o build/demo --report build/demo.json
	@$(BIN)/python examples/show_report.py build/demo.json

test: $(VENV)/.has-test
	@$(BIN)/python -m compileall -q eqsel
	$(BIN)/pytest -n auto --dist worksteal -ra $(TESTS)

lint: lint-python lint-plugin

lint-python: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# It needs Debian's clang-format-22, clang-tidy-22 and llvm-22-dev.
lint-plugin:
	clang-format-22 --dry-run --Werror eqsel/build/plugin/*
	clang-tidy-22 --quiet eqsel/build/plugin/pass.cpp -- -std=c++17 -fno-rtti -Wall -Wextra \
	  -isystem /usr/lib/llvm-22/include

clean:
	rm -rf $(VENV) build dist

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "eqsel needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.has-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test,dask]'
	@touch $@

$(VENV)/.has-lint: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test,dask,lint]'
	@touch $@

# Run time against clang alone. It needs Debian's clang-22, g++ and libstb-dev.
speedup: $(VENV)/.has-demo
	@$(BIN)/python -m eqsel.egraph.rulebook
	$(BIN)/python examples/speedup/measure.py $(PROGRAMS)

# Real modules to time, from Debian's clang-22, libstb-dev and nlohmann-json3-dev.
STB := image image_write image_resize truetype vorbis sprintf
MODULES := $(STB:%=build/benchmark/stb_%.ll) build/benchmark/json.ll

benchmark: $(VENV)/.has-demo $(MODULES)
	@$(BIN)/python -m compileall -q eqsel
	@$(BIN)/python -m eqsel.egraph.rulebook
	$(BIN)/eqsel benchmark build/benchmark

build/benchmark/stb_%.ll:
	@mkdir -p $(@D)
	echo '#include <stb/stb_$*.h>' | clang-22 -O2 -w -S -emit-llvm -x c - -o $@ \
	  -DSTB_$$(echo $* | tr a-z A-Z)_IMPLEMENTATION

build/benchmark/json.ll: examples/json_round_trip.cpp
	@mkdir -p $(@D)
	clang-22 -O2 -S -emit-llvm $< -o $@
