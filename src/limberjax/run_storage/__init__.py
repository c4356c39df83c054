"""Run, fit and forecast directories, and their formats."""
