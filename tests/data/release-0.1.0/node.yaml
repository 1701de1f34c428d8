state_dir: state
limits:
  bucket: {rate: 10/d}
  fixed: {rate: 10/d, algorithm: fixed_window}
  window: {rate: 10/d, algorithm: sliding_window}
  log: {rate: 10/d, algorithm: sliding_log}
  strict: {rate: 1/d}
routes:
  - {name: strict, match: {paths: [/strict]}, upstream: site, limits: [strict]}
  - {name: counted, match: {paths: [/counted]}, upstream: site, limits: [bucket, fixed, window, log]}
  - {name: site, upstream: site, cache: true}
bans: {after: 2, sustained_for: 0s, durations: [1d], action: reject}
shield: {mode: always, challenge_bits: 8}
