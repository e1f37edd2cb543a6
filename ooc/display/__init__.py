"""Ways of looking at data."""
