"""The Dataset tab and its pages."""
