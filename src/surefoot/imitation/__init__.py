"""Recording demonstrations, and cloning a policy from them."""
