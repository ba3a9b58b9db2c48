"""One run, from waiting for its pods to its manifest.

states/      the state machine: one file for each state
decisions/   the pure functions that the states call
driver.py    carries out the machine's actions, through the ports in ports.py
"""
