"""Rows on their way between stages: partitioned, written to local disk, and fetched."""
