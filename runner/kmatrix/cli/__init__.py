"""The command line. Handlers import their stage when they run, so that `--help` stays instant."""
