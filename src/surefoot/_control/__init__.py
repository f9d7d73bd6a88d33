"""Plants, tasks and classical control. The learning code meets a task as it meets any environment."""
