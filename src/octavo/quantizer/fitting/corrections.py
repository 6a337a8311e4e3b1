"""The two ways in which a layer can make up for the errors of the layers before it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Corrections:
    # Regress the weights on the float model's outputs. That undoes a coarse rounding of earlier weights, as with one
    # scale for a whole layer. But it also shrinks the signal to suppress noise that pooling would have averaged out.
    refit: bool
    # Move each bias until the output's mean is the float model's. That suits answers which come from the whole image.
    # Where they come from a few places, the mean is that of the background, and often of a letterbox's border.
    # A refit always moves the means.
    means: bool

    @property
    def compare(self) -> bool:
        """Whether any needs the float model's outputs."""
        return self.refit or self.means
