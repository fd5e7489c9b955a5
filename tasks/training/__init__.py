"""The stages that turn mentions into bags, and bags into models."""
