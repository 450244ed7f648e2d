"""A person in the loop: advice that may be ignored, audits, the off-switch, reward updates."""
