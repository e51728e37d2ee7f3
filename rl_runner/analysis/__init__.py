"""From run folders to a report. Nothing here imports torch."""
