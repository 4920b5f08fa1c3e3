"""From a slowdown between two revisions to the commits that caused it, by many sweeps."""
