"""Who runs what: a state machine with no clock, socket, file or randomness of its own."""
