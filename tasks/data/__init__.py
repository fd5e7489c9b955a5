"""These stages turn a KB and a corpus, or labelled files, into mentions."""
