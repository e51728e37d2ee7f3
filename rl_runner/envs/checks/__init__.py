"""Whether an env is what a run takes it for."""
