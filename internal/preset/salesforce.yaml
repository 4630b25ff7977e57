# 25 long calls at once is from Salesforce's published limits. The rolling day depends on
# edition and licences, and all of an org's integrations share it: 15000 is a starting value.
limits: [15000/day]
concurrency: 25
replies:
  rules:
    - {status: 403, json: {"[].errorCode": REQUEST_LIMIT_EXCEEDED}, outcome: throttled, reason: the org's request limit is used up}
  counters:
    - {used: {header: Sforce-Limit-Info, param: api-usage}, per: day}
