"""Updates in orbit, the supervisor and the downlink. A plain Pipeline needs none of it."""
