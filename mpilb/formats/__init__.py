"""Sources, which turn splits into Arrow batches, and the formats that results are written in."""
