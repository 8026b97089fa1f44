"""A run, written down: its summary, its trace, and a page of pictures."""
