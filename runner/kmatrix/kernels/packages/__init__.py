"""Debian packages of compiled kernels."""
