"""The two papers' experiments: `python benchmarks/papers.py [EXPERIMENT...]`.

Runs are kept under runs/papers, so an experiment resumes after a kill.
"""

from agri12 import best, fusion, fusion_exported, fusion_recipe
from comparison import comparison
from shared import run_experiments
from tomato8 import choices, exported, targets

if __name__ == "__main__":
    run_experiments(choices, targets, exported, comparison, fusion, fusion_exported, fusion_recipe, best)
