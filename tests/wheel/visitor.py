"""A new user's first minute. It is run by the installed Python, in an empty folder and a network
namespace of its own, and prints what it saw."""

import json
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

COMMAND = Path(sys.executable).with_name("midwatch")
GATEWAY, WITNESS = "http://127.0.0.1:8700", "http://127.0.0.1:8701"
browser = urllib.request.build_opener(
    urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
)


def fetch(url, body=None, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
    with browser.open(request, timeout=60) as response:
        return response.read().decode()


def links(output):
    found = []
    for line in output:
        print(line, end="", file=sys.stderr)
        found += re.findall(r"http://\S+/login\S+", line)
        if len(found) == 2:
            return found
    sys.exit("midwatch up has ended")


def visit(root, link):
    page = fetch(link)
    names = re.findall(r'(/static/[^"]+)"', page)
    return {
        "logged_in": 'id="logout"' in page,
        "static": {name.partition("?")[0]: fetch(root + name) for name in names},
        "described": json.loads(fetch(f"{root}/openapi.json"))["info"]["title"],
    }


def reply():
    token = Path("gateway-state/operator.token").read_text().strip()
    sent = fetch(f"{GATEWAY}/v1/messages", {"conversation": "demo", "text": "hello"}, token)
    got = json.loads(fetch(f"{GATEWAY}/v1/messages/{json.loads(sent)['id']}?wait=30", None, token))
    return [got["state"], *(part["text"] for part in got["replies"])]


def verdict():
    """Its first look may come before the gateway is there."""
    token, deadline = Path("witness-state/read.token").read_text().strip(), time.monotonic() + 60
    while time.monotonic() < deadline:
        if json.loads(fetch(f"{WITNESS}/v1/status", None, token))["verdict"] == "ok":
            break
        time.sleep(0.2)
    asked = subprocess.run([COMMAND, "witness", "status", "--json"], stdout=subprocess.PIPE)
    return json.loads(asked.stdout)["verdict"]


def main():
    up = subprocess.Popen([COMMAND, "up"], stdout=subprocess.PIPE, text=True)
    try:
        to_gateway, to_witness = links(up.stdout)
        seen = {
            "reply": reply(),
            "gateway": visit(GATEWAY, to_gateway),
            "witness": visit(WITNESS, to_witness),
            "verdict": verdict(),
        }
    finally:
        up.terminate()
    print(json.dumps(seen | {"exit": up.wait(60)}))


if __name__ == "__main__":
    main()
