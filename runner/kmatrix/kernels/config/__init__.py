"""Kernel configurations."""
