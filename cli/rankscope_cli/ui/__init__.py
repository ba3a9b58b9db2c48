"""`rankscope ui`: a page on loopback that profiles a job with one click."""
