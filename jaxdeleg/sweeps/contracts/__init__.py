"""What to pay a provider, checked on held-out items."""
