"""Starting a sweep from a running system, on a machine that has to come back unharmed."""
