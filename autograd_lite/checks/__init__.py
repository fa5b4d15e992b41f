"""Ways to find a wrong gradient, and the place where it goes wrong."""

from .anomaly import detect_anomaly
from .gradients import GradientError, gradcheck

__all__ = ["GradientError", "detect_anomaly", "gradcheck"]
