"""What is written about a matrix: its summary, its JSON Schema, and a file to start from."""
