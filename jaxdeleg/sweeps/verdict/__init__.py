"""Which policy to ship, and what it saves against the baseline."""
