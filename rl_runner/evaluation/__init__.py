"""Playing whole episodes with anything that acts, and what is made of them."""
