"""Map the names that the `encoder` setting takes to the encoders."""

from dsre_model.encoders.cnn import CNN, PiecewiseCNN
from dsre_model.encoders.transformer import Transformer

ENCODERS = {"pcnn": PiecewiseCNN, "cnn": CNN, "transformer": Transformer}
