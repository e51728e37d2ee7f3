"""Many jobs in one folder: planned, run by a launcher, followed on disk, and resumed."""
