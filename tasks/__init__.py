"""The stages: plain functions from paths and settings to a folder."""
