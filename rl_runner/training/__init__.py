"""The training loops, and all that happens around them."""
