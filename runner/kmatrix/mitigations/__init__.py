"""The mitigation table, as pure functions: how each is switched, and how it is seen."""
