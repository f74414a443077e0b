"""Long-context question answering: the methods compared, the runner and its report."""
