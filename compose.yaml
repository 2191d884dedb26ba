# Times round trips between two containers: docker compose up --build --exit-code-from client
x-whylate: &whylate
  build: .
  user: "65534:65534"
  cap_drop: [ALL]
  read_only: true

services:
  server:
    <<: *whylate
    command: [serve, --port, "8080"]

  client:
    <<: *whylate
    depends_on: [server]
    # The client waits for the server itself: a health check would disturb the run.
    command: [ping, server, --port, "8080", --retry, 30s, --duration, 5s]
