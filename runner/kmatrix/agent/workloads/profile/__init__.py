"""A workload run again under perf, and its samples counted by stack. Only `profile = true` imports this."""
