"""Lazy scalars."""

from ..cellwise import Cellwise


class Scalar(Cellwise):
    """A number or a string that is not computed yet."""
