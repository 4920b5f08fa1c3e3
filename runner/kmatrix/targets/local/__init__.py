"""`kmatrix try`: one workload on the present kernel."""
