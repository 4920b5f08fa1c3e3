"""From journals and CSVs to samples."""
