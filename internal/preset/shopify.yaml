# From Shopify's published Admin API limits for a store on the standard plan.
# A GraphQL query's points are a guess of 50 until its reply states them.
limits:
  - {rate: 2/second, algorithm: token-bucket, burst: 40, except: {path: "*/graphql.json"}}
  - rate: 100/second
    algorithm: token-bucket
    burst: 1000
    counts: points
    actual: extensions.cost.actualQueryCost
    match: {path: "*/graphql.json"}
estimate: {points: 50}
auth:
  api_key: {header: X-Shopify-Access-Token}
replies:
  rules:
    - {status: 200, json: {"errors[].extensions.code": MAX_COST_EXCEEDED}, outcome: fail, reason: the query costs more than any one query may}
    - {status: 200, json: {"errors[].extensions.code": THROTTLED}, outcome: throttled, reason: too few GraphQL points are left}
  waits:
    - needed: {json: extensions.cost.requestedQueryCost}
      available: {json: extensions.cost.throttleStatus.currentlyAvailable}
      per_second: {json: extensions.cost.throttleStatus.restoreRate}
  counters:
    - {used: X-Shopify-Shop-Api-Call-Limit, per: second}
    - {remaining: {json: extensions.cost.throttleStatus.currentlyAvailable}, per: second, counts: points}
