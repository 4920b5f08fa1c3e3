"""Compiling a kernel, and finding it in the cache."""
