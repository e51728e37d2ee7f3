"""Each kind of data as a `Source`."""
