"""The running kernel and its devices."""
