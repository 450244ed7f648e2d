"""DQN on cached answers, and its variants."""
