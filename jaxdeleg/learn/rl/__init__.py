"""Reinforcement learning on any task: the training loops, replay buffer and networks."""
