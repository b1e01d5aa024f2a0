"""From rewards to weight updates."""
