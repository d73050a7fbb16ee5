"""Reusable widgets and layouts."""
