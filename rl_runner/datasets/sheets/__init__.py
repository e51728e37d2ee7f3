"""Long CSV files, a block of rows at a time."""
