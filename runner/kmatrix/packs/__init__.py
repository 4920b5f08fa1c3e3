"""From workloads to the programs and read-only file systems that they need."""
