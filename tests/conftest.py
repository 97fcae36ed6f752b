import os

from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "Agg")

common = {"deadline": None, "database": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("quick", derandomize=True, max_examples=25, **common)
settings.register_profile("thorough", max_examples=400, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
