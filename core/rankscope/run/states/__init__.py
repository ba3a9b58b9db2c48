"""A run as a state machine: `machine.advance(state, event, now)` gives the next state and the actions to take.

    Waiting ──> Planning ──> Capturing ──> Uploading ──> Finalizing ──> Ended
       ^───────────┘            ^
                  Resuming ─────┘

Any state can lead straight to Ended. Nothing here does I/O or reads a clock, and an event that a state does not expect
changes nothing.
"""
