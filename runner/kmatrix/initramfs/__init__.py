"""The root file system that every boot runs in."""
