"""Collecting, evaluating, and the loop that ties them to learning."""
