"""`eqsel hotspots`: where a profiled program mispredicts, and what a build did about it."""
