"""Lazy scalars."""

from ..cellwise import Cellwise


class Scalar(Cellwise):
    """A number or a string that is not computed yet."""

    @property
    def shape(self) -> tuple[()]:
        """It has no axes."""
        return ()
