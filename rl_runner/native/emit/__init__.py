"""From statements to C++."""
