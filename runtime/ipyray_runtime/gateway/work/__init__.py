"""Jobs, their runs, and actors: the state of all work, and what moves it on."""
