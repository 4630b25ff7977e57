# Each rule has an amount of its own, so a test can tell which one matched.
domain: shop
descriptors:
  - key: page
    rate_limit: &two {unit: hour, requests_per_unit: 2}
    descriptors:
      - key: size
        rate_limit: {unit: hour, requests_per_unit: 8}
  - key: page
    value: /img/*.png
    rate_limit:
      <<: *two
      requests_per_unit: 4
  - key: page
    value: /img/*
    share_threshold: true
    value_to_metric: true
    rate_limit: {unit: hour, requests_per_unit: 5}
  - key: page
    value: /img/logo.png
    rate_limit: {unit: hour, requests_per_unit: 3}
  - key: page
    value: /health
  - key: page
    value: /status
    rate_limit: {unlimited: true}
  - key: page
    value: /closed
    rate_limit: {unit: hour}

  - key: plan
    value: 007
    metadata: {owner: {team: billing}}
    rate_limit: {unit: hour, requests_per_unit: 6}
    descriptors:
      - key: user
        detailed_metric: true
        rate_limit: {unit: hour, requests_per_unit: 7}

  - {key: trial, shadow_mode: true, rate_limit: *two}
  - {key: ip, ipv6_prefix: 48, rate_limit: *two}
  - {key: domain, rate_limit: *two}
