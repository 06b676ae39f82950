# Recorded from release 0.1.0. Do not edit.
controller: {GET /-/healthy: 200 text/plain, GET /-/ready: 200 text/plain, GET /metrics: 200 text/plain, POST /alerts: 401
    text/plain}
exporter: {GET /: 200 text/html, GET /-/healthy: 200 text/plain, GET /-/ready: 200 text/plain, GET /absent: 404 text/plain,
  GET /metrics: 200 text/plain}
