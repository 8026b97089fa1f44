"""Start ranks, or join those that the user's own launcher started, and talk to rank 0."""
