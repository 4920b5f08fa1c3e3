"""The program that verifies, measures, records and jumps. It needs only Python's standard library."""
