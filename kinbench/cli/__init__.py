"""The command line: options and printing around kinbench.api."""
