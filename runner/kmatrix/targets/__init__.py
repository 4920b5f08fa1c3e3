"""Where a sweep runs. Each target is a folder."""
