"""Which replica of the controller is active."""
