"""From a matrix file to cells, builds and boots."""
