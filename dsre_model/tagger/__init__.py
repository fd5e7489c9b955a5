"""The tagger finds names that a KB lacks. It learns from the KB's own names in a corpus, with no human label."""
