domain: web
descriptors:
  - key: remote_address
    ipv6_prefix: 64
    rate_limit:
      limits: [20/minute, 1000/day]
