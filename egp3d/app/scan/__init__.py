"""The Scan tab."""
