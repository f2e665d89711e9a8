# Every target sets up what it needs under .conda/.
ifneq ($(words $(CURDIR)),1)
$(error Move the checkout to a path without spaces: conda's compilers cannot work in "$(CURDIR)")
endif
ENV := $(CURDIR)/.conda/default
HIPPYLIB := $(CURDIR)/.conda/hippylib
BOOTSTRAP := $(CURDIR)/.conda/bootstrap
# Not conda itself: version 26.7 takes `nodefaults` in an environment file for a channel to fetch.
FOUND := $(shell command -v micromamba || command -v mamba)
CONDA := $(or $(FOUND),$(BOOTSTRAP)/bin/micromamba)
NEEDS_CONDA := $(if $(FOUND),,.conda/bootstrap/bin/micromamba)
RUN := env PATH="$(ENV)/bin:$$PATH"

.PHONY: demo env env-gpu env-hippylib test test-slow test-hippylib lint bench bench-pde bench-searches bench-time bench-posteriors bench-verification bench-surrogate bench-gpu

demo: env
	$(RUN) oed design subsurface --budget 8 --out results/demo --force

env: .conda/default/.installed

env-hippylib: .conda/hippylib/.installed

env-gpu: | $(NEEDS_CONDA)
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/.conda/gpu" --file environment-gpu.yml
	.conda/gpu/bin/pip install --quiet --editable .

# Ranks that wait should yield: a test may run more of them than there are cores.
test test-slow: export MPIR_CVAR_CH4_PROGRESS_THROTTLE = 1
test test-slow: export OMP_NUM_THREADS = 1
test: env
	$(RUN) pytest -q -n 2 --dist loadfile --no-loadscope-reorder
	$(RUN) mpirun -n 2 python -m pytest -q -x -m "parallel and not slow" -p no:cacheprovider

test-slow: env
	$(RUN) pytest -q -n 2 --dist loadfile --no-loadscope-reorder -m slow
	$(RUN) mpirun -n 2 python -m pytest -q -x -m "parallel and slow" -p no:cacheprovider

test-hippylib: env env-hippylib
	$(RUN) pytest -q -m hippylib tests/test_hippylib.py

lint: env
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

bench: test-slow bench-pde bench-searches bench-time bench-posteriors bench-verification bench-surrogate

# About ten minutes.
bench-pde: env env-hippylib
	for name in robust_design laplace scaling many_candidates redesign verbs large; do \
	    $(RUN) python benchmarks/$$name.py || exit 1; \
	done

# About an hour, most of it in the searches of release 0.1.0.
bench-searches: env
	for name in searches simulation_search certificate; do \
	    $(RUN) python benchmarks/$$name.py || exit 1; \
	done

# About fifteen minutes.
bench-time: env env-hippylib
	$(RUN) python benchmarks/transient.py
	$(RUN) python benchmarks/experiments.py

# About three hours.
bench-posteriors: export OMP_NUM_THREADS = 1
bench-posteriors: env env-hippylib
	$(RUN) mpirun -n 2 python benchmarks/intervals.py
	$(RUN) python benchmarks/sampling.py

# About two hours.
bench-verification: export OMP_NUM_THREADS = 1
bench-verification: env
	$(RUN) mpirun -n 2 python benchmarks/ranges.py
	$(RUN) python benchmarks/verified_design.py

# About an hour.
bench-surrogate: COMPARE = $(RUN) oed compare --force
bench-surrogate: MODEL = paper-discrepancy.safetensors
bench-surrogate: env
	$(RUN) python benchmarks/surrogate_training.py
	$(RUN) python benchmarks/surrogate_accuracy.py bvp --out results/bvp
	$(RUN) python benchmarks/surrogate_accuracy.py darcy --out results/darcy
	$(RUN) oed simulate subsurface --set n=32 --out results/subsurface.h5 --force
	$(RUN) oed train results/subsurface.h5 --code-size state=24 --code-size m=8 --effort 0.5 \
	    --out results/subsurface.safetensors --force
	$(COMPARE) subsurface --set n=32 --surrogate results/subsurface.safetensors --out results/subsurface
	$(COMPARE) bvp --surrogate results/bvp/$(MODEL) --out results/bvp
	$(COMPARE) darcy --surrogate results/darcy/$(MODEL) --out results/darcy
	$(RUN) python drivers/sequential_design.py results/darcy/$(MODEL) --force
	$(RUN) python benchmarks/next_sensor.py results/darcy/$(MODEL)

# It needs an NVIDIA GPU, and no FEniCSx. Where torch and the toolkit are installed
# already, `make bench-gpu PYTHON=python` uses them and builds no environment.
bench-gpu: $(if $(PYTHON),,$(if $(wildcard .conda/gpu/bin/oed),,env-gpu))
	$(or $(PYTHON),.conda/gpu/bin/python) benchmarks/gpu.py

.conda/default/.installed: .conda/default/.created pyproject.toml
	$(RUN) python -m pip install --quiet --editable . import-linter==2.18
	touch $@

.conda/default/.created: environment.yml | $(NEEDS_CONDA)
	rm -rf "$(ENV)"
	"$(CONDA)" env create --yes --quiet --prefix "$(ENV)" --file $<
	touch $@

.conda/hippylib/.installed: environment-hippylib.yml | $(NEEDS_CONDA)
	rm -rf "$(HIPPYLIB)"
	"$(CONDA)" env create --yes --quiet --prefix "$(HIPPYLIB)" --file $<
	touch $@

.conda/bootstrap/bin/micromamba:
	python3 -m pip install --quiet --upgrade --target .conda/rattler py-rattler==0.30.0
	PYTHONPATH=.conda/rattler python3 .ci/install_micromamba.py "$(BOOTSTRAP)"
