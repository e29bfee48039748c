"""From something that really happened to a Scenario: the peers say what they said, and the agent runs."""

from .incident import Incident, read_incident
from .reenactment import Reenactment
from .sources import IncidentError

__all__ = ["Incident", "IncidentError", "Reenactment", "read_incident"]
