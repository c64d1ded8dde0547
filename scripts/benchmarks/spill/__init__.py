"""Jobs that need several times the room, as a process's first request."""
