"""Find cheaper equivalents that no rule leads to, by simulation on test rows and then proof."""
