"""What users configure and what they get back, as Pydantic models, so that a client is light."""
