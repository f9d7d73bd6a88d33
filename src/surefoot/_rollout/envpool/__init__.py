"""All that is particular to EnvPool."""
