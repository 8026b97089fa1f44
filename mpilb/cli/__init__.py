"""The `mpilb` command. Jobs add their own commands through entry points."""
