"""The hyperparameters."""

from typing import Literal

from pydantic import Field

from neurode.algorithms.stopping import StoppingParams


class HandwritingParams(StoppingParams):
    reader: Literal["recurrent", "segmenting"] = "recurrent"
    """`recurrent` recognises whole words, and is more accurate. `segmenting` splits a word into
    characters and classifies each; a recurrent reader is trained first to label its data."""
    cell: Literal["gated", "classic"] = "gated"
    """The recurrent units: LSTM cells, or sigmoid recurrent units."""
    units: int = Field(default=96, ge=1, le=512)
    """Recurrent units in each direction."""
    bidirectional: bool = True
    """Also process each word from right to left."""
    learning_rate: float = Field(default=0.004, gt=0, le=1)
    """The peak learning rate. It follows a short warm-up, and decays to nearly 0 by the end."""
    batch_size: int = Field(default=8, ge=1, le=256)
    """Words per update."""
    dropout: float = Field(default=0.25, ge=0, le=0.9)
    """The dropout rate of the recurrent outputs."""
    augmentation: float = Field(default=1.0, ge=0, le=2)
    """The strength of the random distortion of training images. 0 disables it."""
