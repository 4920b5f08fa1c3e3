"""Each format of a report, and its plots."""
