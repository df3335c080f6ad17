name: midwatch
version: "1"
description: Asks Midwatch's gate before each tool call, and has each result checked. Fails closed.
