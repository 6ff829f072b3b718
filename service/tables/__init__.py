"""Scores long tables, in one process or on Ray, and evaluates results."""
