# Each target sets up what it needs in $(VENV), except those for a GPU, which install nothing.

PYTHON ?= python3
VENV ?= .venv
PREFIX ?= build/prefix
BIN := $(VENV)/bin
# Runs Python on this checkout, where the extensions are built in place. The tests start
# hundreds of interpreters, which should share their bytecode.
HERE := PYTHONDONTWRITEBYTECODE= PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}"
# The files that match, less those that setup.py renders.
sources = $(shell grep -L '^[\#/]* Rendered from' $$(find jaxshim libjaxshim tests examples $1))
C_SOURCES = $(call sources,-name '*.h' -o -name '*.c' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
PARALLEL := -n auto --maxprocesses 16 --dist worksteal
HAS_XDIST = $(shell $(PYTHON) -c 'import xdist; print(1)' 2>/dev/null)

# Prints what pyproject.toml requires to build and run, and for an extra or a dependency group.
REQUIREMENTS := import sys, tomllib; p = tomllib.load(open("pyproject.toml", "rb")); \
	more = p["project"]["optional-dependencies"] | p["dependency-groups"]; \
	print(*p["build-system"]["requires"], *p["project"]["dependencies"], *more[sys.argv[1]], sep="\n")

.PHONY: test test-all test-gpu test-hip test-install test-lib sanitize sanitize-memory sanitize-threads sanitize-gpu
.PHONY: demo terrain forecast bench bench-lib toolchain build wheel docs lib lint format clean

test: build $(VENV)/test.installed
	$(HERE) $(BIN)/python -m pytest $(PARALLEL) $(ARGS)

test-all: build $(VENV)/test.installed
	$(HERE) $(BIN)/python -m pytest --exhaustive $(PARALLEL) $(ARGS)

test-gpu:
	$(PYTHON) setup.py --quiet build_ext --inplace
	$(HERE) $(PYTHON) -m pytest --gpu -m gpu $(if $(HAS_XDIST),$(PARALLEL)) $(ARGS)

test-hip: build $(VENV)/test.installed $(VENV)/hip.installed
	$(HERE) $(BIN)/python -m pytest --exhaustive tests/hip $(PARALLEL) $(ARGS)

test-install: build $(VENV)/test.installed
	$(HERE) $(BIN)/python -m pytest --installation --exhaustive tests/package/test_installation.py $(ARGS)

test-lib: lib $(VENV)/test.installed
	$(HERE) $(BIN)/python -m pytest --library tests/libjaxshim $(ARGS)

# $(call sanitized,sanitizers,runtime,tests) builds a copy of the package, and tests that copy.
define sanitized
	CFLAGS="-fsanitize=$1 -fno-sanitize-recover=all" LDFLAGS="-fsanitize=$1" $(BIN)/python setup.py \
		--quiet build --build-lib build/$2/lib --build-temp build/$2/temp
	cd build/$2/lib && PYTHONPATH="$$PWD" ASAN_OPTIONS=detect_leaks=0 \
		TSAN_OPTIONS="halt_on_error=1 suppressions='$(CURDIR)/tests/helpers/not_races.txt'" \
		LD_PRELOAD="$$($(CC) -print-file-name=lib$2.so) $$($(CC) -print-file-name=libstdc++.so)" \
		$(abspath $(BIN))/python -m pytest --capture=sys $3 $(ARGS)
endef

sanitize: sanitize-memory sanitize-threads

sanitize-memory: $(VENV)/test.installed
	$(call sanitized,address -fsanitize=undefined,asan,$(PARALLEL) --exhaustive "$(CURDIR)/tests" -m "not unsanitized")

sanitize-threads: $(VENV)/test.installed
	$(call sanitized,thread,tsan,"$(CURDIR)/tests/cpu/test_threads.py" -k scheduler)

sanitize-gpu:
	$(PYTHON) setup.py --quiet build_ext --inplace
	for run in "kernel.py float32" "kernel.py complex128" "region.py float32" "region.py float64"; do \
		for tool in memcheck racecheck; do \
			PYTHONPATH="$(CURDIR):$(CURDIR)/tests$${PYTHONPATH:+:$$PYTHONPATH}" XLA_PYTHON_CLIENT_ALLOCATOR=platform \
				compute-sanitizer --tool $$tool --error-exitcode 1 --report-api-errors no \
				$(PYTHON) tests/helpers/every_$$run || exit; \
	done; done

demo: build
	$(HERE) $(BIN)/python examples/restore_photograph.py $(if $(PHOTO),"$(PHOTO)")

terrain: build
	$(HERE) $(BIN)/python examples/terrain_normals.py

forecast: build
	$(HERE) $(BIN)/python examples/sliding_window.py

bench: build
	$(HERE) $(BIN)/python -m jaxshim bench $(ARGS)

bench-lib: lib
	$(CXX) -std=c++17 -O2 libjaxshim/bench.cpp -o build/libjaxshim/bench \
		$$(PKG_CONFIG_PATH="$(PREFIX)/lib/pkgconfig" pkg-config --cflags --libs jaxshim) -llapacke -llapack -lblas
	LD_LIBRARY_PATH="$(PREFIX)/lib" OPENBLAS_NUM_THREADS=1 build/libjaxshim/bench

lib: build
	$(MAKE) --file=libjaxshim/Makefile --jobs=$$(nproc) PYTHON="$(BIN)/python" PREFIX="$(PREFIX)"

toolchain:
	@$(PYTHON) toolchain.py

build: toolchain $(VENV)/bench.installed
	$(BIN)/python setup.py --quiet build_ext --inplace

# Built from the sdist, so that no stale file in build/ is packaged.
wheel: toolchain $(VENV)/wheel.installed
	rm -rf build/wheel dist/*.whl
	$(BIN)/python -m build --outdir build/wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --only-plat --wheel-dir dist build/wheel/*.whl

# pdoc finds only the names that have been imported.
docs: build $(VENV)/docs.installed
	$(HERE) $(BIN)/python -c 'from jaxshim import *; from pdoc.__main__ import cli; cli()' \
		--docformat google --no-show-source --output-directory build/reference jaxshim

lint: $(VENV)/bench.installed $(VENV)/lint.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(call sources,-name '*.pyx' -o -name '*.pxd')
	$(BIN)/python tests/helpers/layers.py
	$(BIN)/clang-format --dry-run --Werror $(C_SOURCES)
	$(BIN)/mypy

format: $(VENV)/lint.installed
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(C_SOURCES)

clean:
	rm -rf build dist *.egg-info
	find jaxshim -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The checkout is built in place, so only its requirements are installed.
$(VENV)/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -c '$(REQUIREMENTS)' $* > $@.txt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --requirement $@.txt
	mv $@.txt $@
