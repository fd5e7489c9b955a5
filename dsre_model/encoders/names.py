"""The encoders, by the names that the setting takes."""

from dsre_model.encoders.cnn import CNN, PiecewiseCNN
from dsre_model.encoders.transformer import Transformer

ENCODERS = {"pcnn": PiecewiseCNN, "cnn": CNN, "transformer": Transformer}
