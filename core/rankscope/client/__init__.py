"""ProfileSessions and their runs, as a user reaches them. Nothing here prints."""
