"""The one reader of a journal: what became of each boot, collecting, extending and requeueing."""
