"""`eqsel tune`: build, train, and time the builds against each other."""
