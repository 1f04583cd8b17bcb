"""The entry to DaphneLib."""
