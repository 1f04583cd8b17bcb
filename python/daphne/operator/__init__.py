"""DaphneLib's lazy values."""
