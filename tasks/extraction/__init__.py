"""The stages that find new facts in a corpus, and the choice of those to report."""
