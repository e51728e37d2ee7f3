"""Every step of an evaluation as a CSV file, with its arrays, its description and a figure."""
