"""What is done around training: tuning, reports and export."""
