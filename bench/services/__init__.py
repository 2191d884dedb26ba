"""Real programs with planted faults, for real_services.py."""
