"""A module for each kind of lazy value."""
