"""`eb.audit`: the rows whose labels are probably wrong."""

from extrabert.auditing.audit import audit
from extrabert.auditing.suspects import Audit, Suspect

__all__ = ["Audit", "Suspect", "audit"]
