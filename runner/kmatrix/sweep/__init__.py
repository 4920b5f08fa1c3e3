"""Getting an image onto a machine, and its results off again."""
