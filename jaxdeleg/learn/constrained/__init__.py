"""Learning under a limit on the mean cost."""
