"""What the engine needs of Arrow's types, arrays and batches, beyond Arrow's own functions."""
