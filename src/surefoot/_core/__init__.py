"""What every layer shares: batches, spaces, and helpers for arrays and for JAX."""
