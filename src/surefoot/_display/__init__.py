"""What is shown to people: progress, tables, figures and pages."""
