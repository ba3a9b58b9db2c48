"""RL jobs, for test_roles.py."""
