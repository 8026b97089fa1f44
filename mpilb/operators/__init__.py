"""Partition and group rows, within a memory budget."""
