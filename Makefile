PYTHON ?= python3
TRAPWATCH_DATA ?= ../shared/data
BIN := .venv/bin

.PHONY: demo test lint starter embedder benchmark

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
MCPHAIL := --credit "DIRT, Kalamatianos et al. 2018, from github.com/gowtham-jaykar/fruit-fly-detection (CC BY 4.0)"
FUNNEL := --credit "FAIR-D v3, Juan Chiavassa, from github.com/Shiro951216/Insects_detection (public domain)"
STARTER_DATA := $(addprefix $(TRAPWATCH_DATA)/,cards-spohf cards-stickypi traps-funnel)
STARTER_FLAGS := --partly-boxed $(TRAPWATCH_DATA)/cards-4tu $(SPOHF) $(STICKY_PI) $(GREENHOUSE) $(FUNNEL)
TRAIN_FINDER := $(BIN)/trapwatch train finder $(STARTER_DATA) $(STARTER_FLAGS) \
	--partly-boxed $(TRAPWATCH_DATA)/traps-mcphail $(MCPHAIL) --paste $(TRAPWATCH_DATA)/crops-4tu --batch-size 24

# Rebuilds the two bundles that ship in the package. After a kill, run it again: it resumes.
starter: runs/starter-finder-2/result.json runs/starter-classifier/result.json runs/starter-fast/result.json
	$(BIN)/trapwatch export runs/starter-finder-2 runs/starter-classifier --out core/trapwatch_core/starter.trapmodel
	$(BIN)/trapwatch export runs/starter-fast --base core/trapwatch_core/starter.trapmodel \
		--out core/trapwatch_core/starter-fast.trapmodel

runs/starter-finder-1/result.json: | .venv/workstation.installed
	$(TRAIN_FINDER) --from-scratch --steps 3500 --out $(@D)

# It dwells on the first round's mistakes. The few cards with whiteflies are given twice, to weigh more.
runs/starter-finder-2/result.json: runs/starter-finder-1/result.json
	$(TRAIN_FINDER) --partly-boxed $(TRAPWATCH_DATA)/cards-4tu --base $(<D) --steps 20000 --learning-rate 0.0005 \
		--out $(@D)

runs/starter-fast/result.json: runs/starter-finder-2/result.json
	$(BIN)/trapwatch distill $(<D) --from-scratch --steps 15000 --out $(@D)

runs/starter-classifier/result.json: runs/starter-finder-1/result.json
	$(BIN)/trapwatch train classifier $(STARTER_DATA) $(TRAPWATCH_DATA)/crops-4tu $(STARTER_FLAGS) \
		--rename "insect=other insect" --classes train/starter-classes.csv --finder $(<D) --backbone plain \
		--steps 5000 --out $(@D)

TOMATO := --credit "Huang and Chuang 2020, doi:10.17632/s62zm6djd2.1 (CC BY 4.0)"

# Rebuilds the embedder that `teach` uses, with its examples of the starter's classes.
embedder: .venv/workstation.installed
	$(BIN)/trapwatch train embedder $(addprefix $(TRAPWATCH_DATA)/,cards-spohf cards-stickypi crops-4tu) \
		$(addprefix --unlabelled $(TRAPWATCH_DATA)/,tomato8 traps-mcphail traps-funnel) --rename "insect=other insect" \
		$(SPOHF) $(STICKY_PI) $(GREENHOUSE) $(MCPHAIL) $(FUNNEL) $(TOMATO) \
		--credit "MobileNetV3 by Ross Wightman, and DINOv2 by Meta as its teacher (Apache-2.0)" --out runs/embedder
	$(BIN)/trapwatch export runs/embedder --out core/trapwatch_core/embedder.npz

# The peer is AGPL, so it gets an environment of its own.
.venv-peer/installed:
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install --quiet ultralytics openvino nncf onnx onnxruntime onnxslim
	touch $@

benchmark: .venv/workstation.installed .venv-peer/installed
	$(BIN)/python benchmarks/speed.py
