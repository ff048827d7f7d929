"""The two papers' experiments: `python benchmarks/papers.py [EXPERIMENT...]`.

Runs are kept under runs/papers, so an experiment resumes after a kill.
"""

import sys

import agri12
import comparison
import tomato8

EXPERIMENTS = {
    "choices": tomato8.choices,
    "targets": tomato8.targets,
    "comparison": comparison.compare,
    "fusion": agri12.fusion,
    "best": agri12.best,
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= EXPERIMENTS.keys():
        raise SystemExit(f"the experiments are {', '.join(EXPERIMENTS)}")
    for name in sys.argv[1:] or EXPERIMENTS:
        EXPERIMENTS[name]()
