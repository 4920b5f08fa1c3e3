"""A report is made in four steps: read/, analysis.py, sections/ and write/."""
