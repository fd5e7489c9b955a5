"""The steps from a document to tokens, spans, entities and pairs."""
