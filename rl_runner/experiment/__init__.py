"""From a config to a finished run: planning, deciding to compile, resuming and launching."""
