"""The stages that turn a KB and a corpus, or labelled files, into mentions."""
