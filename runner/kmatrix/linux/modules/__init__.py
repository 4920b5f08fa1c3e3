"""Loadable modules: which drivers a sweep may need, and loading them."""
