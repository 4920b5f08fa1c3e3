"""A sweep in a virtual machine."""
