"""The settings of dsre.toml, and the trainings that they ask for."""
