"""Output for people and for their scripts."""
