"""Intervals and verdicts, as pure functions of numbers. docs/statistics.md gives the reasons."""
