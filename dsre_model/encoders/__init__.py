"""An encoder turns each sentence of a batch into a vector."""
