domain: sluice
descriptors:
  - key: sender
    rate_limit: {limits: 2/hour}
    descriptors:
      - key: route
        value: DELETE /v1/jobs
        rate_limit: {limits: 1/hour}
