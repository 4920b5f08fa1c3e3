"""Many machines at once, through Ansible: `launch` for an image, and `system` for a matrix."""
