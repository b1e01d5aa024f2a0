"""Make right golf programs shorter without a model. A result is known to be right only on its task's pairs."""

from sparring.judge.shrink.search import shrink

__all__ = ["shrink"]
