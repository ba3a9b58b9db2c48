"""From flags to a ProfileSession, and from its status to what the user reads."""
