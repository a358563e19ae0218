name: abs
op: Abs
instances:
- inputs:
  - x
  outputs:
  - y
