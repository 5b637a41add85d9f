"""A model behind HTTP: OpenAI's audio routes, a few of our own, and a page."""

from vocable.serve.limits import Limits
from vocable.serve.served import Served
from vocable.serve.server import Server

__all__ = ["Limits", "Served", "Server"]
