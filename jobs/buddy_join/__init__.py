"""A hash join that adapts to slow remote sources. `job.py` has the graph."""
