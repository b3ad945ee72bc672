"""Many runs: planning them, spreading them over the cores, and summing them up."""
