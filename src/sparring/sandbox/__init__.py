"""Run untrusted Python in confined processes and get plain data back. Knows nothing of tests or rewards."""

from sparring.sandbox.jobs import Job, Plan, Result, SandboxError, SandboxSettings
from sparring.sandbox.pool import Sandbox
from sparring.sandbox.protocol import Ending
from sparring.sandbox.values import Value

__all__ = ["Ending", "Job", "Plan", "Result", "Sandbox", "SandboxError", "SandboxSettings", "Value"]
