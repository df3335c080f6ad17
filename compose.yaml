# UNTESTED: this has never run on a Docker engine. See docs/deploying.md.
# There is no depends_on: the witness matters most when the gateway does not start.
name: midwatch

x-midwatch: &midwatch
  build: .
  init: true # reaps what agents and checks leave behind
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # which rotates

services:
  gateway:
    <<: *midwatch
    command: [gateway]
    environment:
      MIDWATCH_TOKEN: ${MIDWATCH_TOKEN:?set it in .env to a long random word}
      MIDWATCH_READ_TOKEN: ${MIDWATCH_READ_TOKEN:?set it in .env to another long random word}
    ports: ["127.0.0.1:8700:8700"]
    volumes:
      - ./examples/compose:/etc/midwatch:ro
      - gateway-state:/var/lib/midwatch
    stop_grace_period: 45s # `drain`, and 20 s to close

  witness:
    <<: *midwatch
    command: [witness]
    environment:
      MIDWATCH_READ_TOKEN: ${MIDWATCH_READ_TOKEN:?set it in .env to another long random word}
      MIDWATCH_RECIPIENT: ${MIDWATCH_RECIPIENT:?set it in .env to the URL at which to page you}
      MIDWATCH_HEARTBEAT: ${MIDWATCH_HEARTBEAT:?set it in .env to an outside heartbeat URL}
    ports: ["127.0.0.1:8701:8701"]
    volumes:
      - ./examples/compose:/etc/midwatch:ro
      - witness-state:/var/lib/midwatch
    stop_grace_period: 30s

volumes:
  gateway-state:
  witness-state:
