"""`python -m mpilb`."""

from mpilb.cli.main import main

main()
