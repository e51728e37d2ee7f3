"""Building environments, and stepping them one episode after another."""
