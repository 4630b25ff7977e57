# 25 long calls at once is from Salesforce's published limits. The rolling day depends on
# edition and licences, and all of an org's integrations share it: 15000 is a starting value.
limits: [15000/day]
concurrency: 25
replies:
  rules:
    - {status: [403, 503], json: {"[].errorCode": REQUEST_LIMIT_EXCEEDED}, outcome: throttled, reason: the org's request limit is used up}
    - {status: [4xx, 500], json: {"[].errorCode": UNABLE_TO_LOCK_ROW}, <<: &locked {outcome: retry, effect: not_done, fault: job, reason: the record is locked}}
    - {status: 400, json: {"[].message": "*UNABLE_TO_LOCK_ROW*"}, <<: *locked}
    - status: [400, 403]
      json: {"[].errorCode": [API_DISABLED_FOR_ORG, API_CURRENTLY_DISABLED, ORG_LOCKED, TRIAL_EXPIRED]}
      <<: &barred {outcome: retry, fault: blocked, reason: the org cannot be reached through the API}
    - {status: 420, <<: *barred}
    - status: [4xx, 5xx]
      json: {"[].errorCode": [SERVER_UNAVAILABLE, ORG_IN_MAINTENANCE, INVALID_READ_ONLY_OPERATION, "*_DURING_MAINTENANCE"]}
      outcome: retry
      effect: not_done
      fault: outage
      reason: the org is under maintenance
    # The composite resources and actions answer 200, with a result for each part.
    - {status: 200, method: &write [POST, PATCH, DELETE], json: {"[].errors[].statusCode": UNABLE_TO_LOCK_ROW}, unless: {json: {"[].success": true}}, <<: *locked}
    - {status: 200, method: *write, json: {"[].success": false}, unless: {json: {"[].success": true}}, <<: &none {outcome: fail, reason: all of the parts failed}}
    - {status: 200, method: *write, json: {"[].success": false}, <<: &some {outcome: fail, effect: unknown, reason: some of the parts failed}}
    - {status: 200, json: {"compositeResponse[].httpStatusCode": &failure ["4*", "5*"]}, unless: {json: {"compositeResponse[].httpStatusCode": "2*"}}, <<: *none}
    - {status: 200, json: {"compositeResponse[].httpStatusCode": *failure}, <<: *some}
    - {status: 200, method: POST, json: {hasErrors: true}, <<: *some}
    - {status: 200, json: {"graphs[].isSuccessful": false}, <<: *some}
    - {status: 200, method: POST, json: {"[].isSuccess": false}, <<: *some}
  counters:
    - {used: {header: Sforce-Limit-Info, param: api-usage}, per: day}
