"""What can be tuned in the tracker. Choose values with `benchmarks/count_once.py --split train`."""

from dataclasses import dataclass

HOUR = 3600.0


@dataclass(frozen=True)
class Parameters:
    """Scores are in units of the finder's threshold. Evidence for a liner is a natural log of odds."""

    # Is it an insect?
    least_score: float = 0.4  # weaker finds are not followed
    margin: float = 0.2  # a mean must be this far past the threshold to count early, or to undo a decision
    look_seconds: float = 300  # a frame that comes sooner is only that share of a look
    least_looks: float = 1.2  # before a catch, so that a burst of frames is not enough
    trial_looks: float = 6  # after these, the plain mean decides
    memory_looks: float = 12  # older looks fade from the mean
    gone_weight: float = 2.5  # a bare place says more than a low score does
    settled_seconds: float = 20 * HOUR  # a catch that was in view this long is never taken back
    long_gap_seconds: float = 2 * HOUR  # a count does not wait this long for the next frame

    # Is it the same insect?
    reach: float = 0.6  # in body sizes, from where it should be
    slide: float = 2.5  # the same, for one that has moved
    alike: float = 0.6  # the least similarity of two views of one thing
    same_colour: float = 0.1  # the largest change in a channel's share of the three

    # Is it the same liner?
    same_liner: float = 1.0
    earlier_liner: float = 4.0  # more, since liners seldom come back
    cover_seconds: float = 36 * HOUR  # until then, a surface with nothing on it may be a cover

    visit_gap_seconds: float | None = None  # set where insects come and go, and the surface stays
