"""The command line. JAX is imported only once a command runs."""
