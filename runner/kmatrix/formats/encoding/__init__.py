"""How values become stored bytes, and back."""
