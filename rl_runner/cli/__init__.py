"""The command line: Hydra in, TrainConfig out."""
