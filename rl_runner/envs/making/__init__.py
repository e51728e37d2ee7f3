"""From a config to an env, with its wrappers."""
