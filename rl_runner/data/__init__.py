"""Experience: buffers and returns."""
