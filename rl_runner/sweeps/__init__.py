"""`-m`: jobs are expanded and checked here, run by Hydra's launcher, and followed on disk."""
