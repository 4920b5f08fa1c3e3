"""Putting an image on a stick or a spare partition."""
