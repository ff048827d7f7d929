"""Files to take away: weekly counts, Camtrap DP, and reviewed crops."""
