"""Reinforcement learning for code models, with rewards from running their code."""
