"""What the evals ask: readers for published sets and for your own, and generated tasks."""
