"""The few names of libcamera that the driver uses."""

from enum import IntEnum
from types import SimpleNamespace

controls = SimpleNamespace(
    AfModeEnum=IntEnum("AfModeEnum", "Manual Auto Continuous", start=0),
    AfRangeEnum=IntEnum("AfRangeEnum", "Normal Macro Full", start=0),
    AfStateEnum=IntEnum("AfStateEnum", "Idle Scanning Focused Failed", start=0),
)
