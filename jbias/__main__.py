"""`python -m jbias` is the `jbias` command."""

from jbias._cli.main import main

main()
