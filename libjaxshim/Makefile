# Links what setup.py has generated and compiled for the CPU into a library with no Python in it.
# `make lib` runs this from the top of the checkout. It needs GNU binutils.

OUT := build/libjaxshim
STAGE := $(OUT)/prefix
VERSION := $(shell $(PYTHON) -c 'import jaxshim; print(jaxshim.__version__)')
# Increment this when a declaration in jaxshim.h is changed or removed.
SONAME := libjaxshim.so.0

MODULES := jaxshim/cpu/lapack.pyx $(wildcard jaxshim/cpu/drivers/*.pyx jaxshim/cpu/runtime/*.pyx)
MODULES += $(filter-out %/target.pyx,$(wildcard jaxshim/core/*.pyx))
OBJECTS := $(MODULES:%.pyx=$(OUT)/%.o) $(OUT)/targets.o
# The same object files that the Python package links.
KERNELS := $(wildcard $(shell $(PYTHON) -c 'import sys, sysconfig; \
	print(f"build/temp.{sysconfig.get_platform()}-{sys.implementation.cache_tag}")')/*/jaxshim/cpu/simd)
KERNELS := $(foreach directory,$(KERNELS),$(directory)/kernels.o)
HEADERS := $(shell find jaxshim/core jaxshim/cpu -name '*.h')

FLAGS := $(shell $(PYTHON) -c 'import setup, sysconfig; print(sysconfig.get_config_var("CFLAGS"), \
	*setup.COMMON_FLAGS, *setup.CYTHON_FLAGS, "-isystem", sysconfig.get_path("include"))')
FLAGS += -I. -I$(STAGE)/include -fPIC -ffunction-sections -fdata-sections
# So that nothing refers to a module's initialization, and the compiler drops it.
FLAGS += '-DPyMODINIT_FUNC=static PyObject*' -Wno-unused-function
RENDER := $(PYTHON) -c 'import sys; from Cython import Tempita; \
	print(Tempita.sub(sys.stdin.read(), version="$(VERSION)", soname="$(SONAME)"), end="")'

RENDERED := include/jaxshim.h lib/pkgconfig/jaxshim.pc
RENDERED += lib/cmake/jaxshim/jaxshim-config.cmake lib/cmake/jaxshim/jaxshim-config-version.cmake
RENDERED := $(RENDERED:%=$(STAGE)/%)

.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:
.PHONY: install

install: $(RENDERED) $(STAGE)/lib/libjaxshim.a $(STAGE)/lib/libjaxshim.so
	mkdir -p "$(DESTDIR)$(PREFIX)"
	cp -RP --remove-destination $(STAGE)/. "$(DESTDIR)$(PREFIX)"

$(RENDERED) $(OUT)/targets.c: libjaxshim/$$(@F).in jaxshim/cpu/lapack.pxd jaxshim/core/routines.py jaxshim/__init__.py
	mkdir -p $(@D)
	$(RENDER) < $< > $@

$(OUT)/%.c: build/cython/%.c libjaxshim/link.sed
	mkdir -p $(@D)
	sed -E -f libjaxshim/link.sed $< > $@
	! grep -E '\(\*__pyx_f_|__pyx_vp_' $@  # pointers that only an import would initialize

# The header sets the visibility of the exports, and the compiler checks them against it.
$(OUT)/jaxshim/cpu/lapack.o: FLAGS += -D_GNU_SOURCE -include jaxshim.h

$(OUT)/%.o: $(OUT)/%.c $(HEADERS) $(STAGE)/include/jaxshim.h
	$(CC) $(FLAGS) -c $< -o $@

# Keeps what the exports reach, which leaves no Python, and makes every other symbol local.
$(OUT)/jaxshim.o: $(OBJECTS) $(KERNELS)
	$(LD) -r --gc-sections --gc-keep-exported --force-group-allocation $^ -o $@
	objcopy --localize-hidden --strip-unneeded $@

$(STAGE)/lib/libjaxshim.a: $(OUT)/jaxshim.o
	mkdir -p $(@D)
	$(AR) rcs $@ $<

$(STAGE)/lib/libjaxshim.so: $(OUT)/jaxshim.o
	mkdir -p $(@D)
	$(CC) -shared -Wl,-soname,$(SONAME),--no-undefined,-z,nodelete $< -lm -ldl -pthread -o $@.$(VERSION)
	ln -sf $(@F).$(VERSION) $(@D)/$(SONAME)
	ln -sf $(SONAME) $@
