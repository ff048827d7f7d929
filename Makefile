PYTHON ?= python3
TRAPWATCH_DATA ?= ../shared/data
BIN := .venv/bin

.PHONY: demo test lint starter benchmark

demo: .venv/demo.installed
	$(BIN)/trapwatch demo --serve $(if $(PHOTOS),"$(PHOTOS)")

test: .venv/workstation.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/workstation.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e '.[demo]'
	touch $@

.venv/workstation.installed: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --quiet -r requirements.txt
	touch $@ .venv/demo.installed

SPOHF := --credit "SPoHF v9, universe.roboflow.com/spohf-insect-counting/spohf-kur4x-dokg9 (CC BY 4.0)"
STICKY_PI := --credit "Geissmann et al. 2022, doi:10.1371/journal.pbio.3001689 (CC BY 4.0)"
GREENHOUSE := --credit "Nieuwenhuizen et al. 2019, doi:10.4121/uuid:8b8ba63a-1010-4de7-a7fb-6f9e3baf128e (CC0 or CC BY 4.0); boxes from github.com/md-121/yellow-sticky-traps-dataset; model-labelled crops from github.com/phanhieeus/yellow_sticky_traps_insects_detection (MIT)"
CARDS := $(TRAPWATCH_DATA)/cards-spohf $(TRAPWATCH_DATA)/cards-stickypi
STARTER_FLAGS := --partly-boxed $(TRAPWATCH_DATA)/cards-4tu $(SPOHF) $(STICKY_PI) $(GREENHOUSE)

# Rebuilds the bundle that ships in the package. After a kill, run it again: it resumes.
# The finder is trained in three rounds, each at a lower rate than the last.
starter: .venv/workstation.installed
	$(BIN)/trapwatch train finder $(CARDS) $(STARTER_FLAGS) --paste $(TRAPWATCH_DATA)/crops-4tu \
		--from-scratch --steps 28000 --verifier-steps 8000 --out runs/starter-finder
	$(BIN)/trapwatch train finder $(CARDS) $(STARTER_FLAGS) --paste $(TRAPWATCH_DATA)/crops-4tu \
		--base runs/starter-finder --steps 14000 --verifier-steps 1500 --learning-rate 0.005 --out runs/starter-finder-2
	$(BIN)/trapwatch train finder $(CARDS) $(STARTER_FLAGS) --paste $(TRAPWATCH_DATA)/crops-4tu \
		--base runs/starter-finder-2 --steps 4500 --verifier-steps 4500 --learning-rate 0.004 --out runs/starter-finder-3
	$(BIN)/trapwatch train classifier $(CARDS) $(TRAPWATCH_DATA)/crops-4tu $(STARTER_FLAGS) \
		--rename "insect=other insect" --classes train/starter-classes.csv --finder runs/starter-finder \
		--backbone plain --out runs/starter-classifier
	$(BIN)/trapwatch export runs/starter-finder-3 runs/starter-classifier \
		--out core/trapwatch_core/starter.trapmodel

# The peer is AGPL, so it gets an environment of its own.
.venv-peer/installed:
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install --quiet ultralytics openvino nncf onnx onnxruntime onnxslim
	touch $@

benchmark: .venv/workstation.installed .venv-peer/installed
	$(BIN)/python benchmarks/speed.py
