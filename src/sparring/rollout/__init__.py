"""What a game is, and how many episodes of one are played at once. Nothing here knows of tensors or algorithms."""
