"""Keeps what was said to and by the shop: python save_incident.py state/recordings"""

import sys
from pathlib import Path

from sharness_sim import IncidentError, read_incident

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: save_incident.py RECORDINGS")
    try:
        incident = read_incident(sys.argv[1], "shop")
    except IncidentError as error:
        sys.exit(str(error))
    incident.save(Path(__file__).with_name("incident.json"))
    print(f"Saved {len(incident.posts)} posts in incident.json")
