# From Airtable's published limit for each base. Use the base's id as a job's key.
url: https://api.airtable.com/v0
limits: [5/second]
replies:
  rules:
    - {status: 429, min_wait: 30s, reason: the base is locked for 30 seconds}
