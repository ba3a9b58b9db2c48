"""One run, from waiting for its pods to its manifest. Nothing in this package is public.

_states/      the state machine: one file for each state
_decisions/   the pure functions that the states call
_driver.py    carries out the machine's actions, through the ports in _ports.py
"""
