"""Frequent-itemset mining by Parallel FP-Growth. `job.py` has the graph."""
