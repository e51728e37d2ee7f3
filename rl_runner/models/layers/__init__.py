"""Dense, noisy, normalised and recurrent layers, and the plain stacks of them."""
