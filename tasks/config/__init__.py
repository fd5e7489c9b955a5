"""These modules load dsre.toml, and work out the trainings that it asks for."""
