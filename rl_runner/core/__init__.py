"""What every part that computes stands on: tensors, batches, randomness and devices."""
