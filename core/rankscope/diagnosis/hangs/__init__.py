"""Who is at fault in a job that makes no step."""
