"""The agent's side: `python claim.py "October report"`, once it believes that it has published.

The gateway sets both variables for the agents that it starts.
"""

import json
import os
import sys
import urllib.request

title = sys.argv[1]
claim = {"name": "published", "text": f"Published {title}", "values": {"title": title}}
request = urllib.request.Request(
    os.environ["MIDWATCH_URL"] + "/v1/claims",
    data=json.dumps(claim).encode(),
    headers={"Authorization": "Bearer " + os.environ["MIDWATCH_AGENT_TOKEN"]},
)
with urllib.request.urlopen(request, timeout=30) as response:
    print(json.load(response)["id"])
