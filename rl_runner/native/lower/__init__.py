"""From a graph's operations to statements."""
