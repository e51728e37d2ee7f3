"""A report's figures, drawn with Matplotlib."""
