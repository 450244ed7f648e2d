"""Social dilemmas, population dynamics, and mechanisms for cooperation."""
