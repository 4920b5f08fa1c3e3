"""The plan and journal formats. The agent imports these too, so they use the standard library alone."""
