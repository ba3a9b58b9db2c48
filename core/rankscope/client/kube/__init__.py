"""The user's cluster, and the ProfileSessions in it."""
