"""Networks, action distributions, and the Agent that users load."""
