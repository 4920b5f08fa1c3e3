"""Measure what a kernel or a CPU mitigation costs on your machine."""

__version__ = "0.1.0"
