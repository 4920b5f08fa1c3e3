"""What a kernel is made from, beyond its own `source`: patches, and sources from the command line."""
