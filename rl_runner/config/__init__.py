"""TrainConfig, checked settings, and their YAML. Nothing here imports torch."""
