# From Stripe's published rate limits: 25/second holds in a sandbox and for any
# one endpoint. A live account has 100/second over all endpoints.
url: https://api.stripe.com
limits: [25/second]
# Version 1 of the API takes only forms, and version 2 only JSON.
forms: /v1/*
idempotency: {header: Idempotency-Key, remembered: 24h}
replies:
  rules:
    - {status: 429, json: {error.code: lock_timeout}, header: {Stripe-Should-Retry: false}, outcome: fail, reason: Stripe says not to retry}
    - {status: 429, json: {error.code: lock_timeout}, outcome: retry, fault: job, reason: another request holds the object's lock}
    - {status: 429, header: {Stripe-Rate-Limited-Reason: "endpoint-*"}, scope: endpoint, reason: this endpoint's limit is used up}
    # Waiting is not retrying, so Stripe-Should-Retry has no say over a rate limit.
    - {status: 429, outcome: throttled}
    - {status: 400, json: {error.code: rate_limit}, outcome: throttled}
    - {status: 409, json: {error.code: idempotency_key_in_use}, outcome: retry, effect: unknown, reason: a call with this idempotency key is still running}
    - {status: [400, 403], json: {error.code: [api_key_expired, platform_api_key_expired]}, fault: credentials, reason: the API key has expired}
    - {status: 424, effect: unknown, reason: a service that Stripe depends on failed}
    - {status: [4xx, 5xx], header: {Stripe-Should-Retry: true}, outcome: retry, reason: Stripe says to retry}
    # Here 402 is a declined payment, not an account without credit.
    - {status: 402, fault: job, reason: the payment failed}
    - {status: [4xx, 5xx], header: {Stripe-Should-Retry: false}, outcome: fail, reason: Stripe says not to retry}
    - {status: 409, outcome: retry, reason: a conflict with another request}
