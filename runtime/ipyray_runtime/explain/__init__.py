"""`%why`, as pure functions of the event record."""
