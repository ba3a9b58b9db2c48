"""The agents' side of the controller: their server, their tokens, and py-spy's ephemeral container."""
