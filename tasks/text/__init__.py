"""These modules take a document to tokens, spans, entities and pairs."""
