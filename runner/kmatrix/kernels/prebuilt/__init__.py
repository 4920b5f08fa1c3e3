"""Kernels that someone else compiled."""
