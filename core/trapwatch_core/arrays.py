"""Names for the arrays that pass between stages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Pixels = NDArray[np.uint8]  # (height, width, 3) RGB, or a batch of those
Floats = NDArray[np.floating[Any]]
Boxes = NDArray[np.floating[Any]]  # (n, 4): x0, y0, x1, y1
