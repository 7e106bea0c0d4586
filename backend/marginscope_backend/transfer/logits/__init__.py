"""Logits or margins from any framework, as a run. What is in doubt is refused, never guessed."""
