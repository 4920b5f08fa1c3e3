"""From a plan to kernels, compiled or ready-made."""
