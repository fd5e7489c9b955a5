"""These stages turn mentions into bags, and bags into models."""
