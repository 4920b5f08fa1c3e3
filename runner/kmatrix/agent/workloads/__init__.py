"""Running one workload: its place, its processes and what it prints."""
