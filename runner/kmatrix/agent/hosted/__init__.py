"""The agent after `kmatrix launch`: the image lies on a host's own disks, and a reset returns to the host."""
