"""From journals and samples to comparisons, and their presentation."""
