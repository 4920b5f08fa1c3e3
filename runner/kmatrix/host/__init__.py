"""What every stage needs of the building machine: errors, processes, the cache, Debian's archive."""
