"""From a user's request to a finished run."""
