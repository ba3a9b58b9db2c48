"""What Rankscope says to its users, and how it is worded."""
