replicas: 1
image: sim.test/ready:v1
password: change-me
greeting: "Hello from {{ .Release.Name }}"
settings:
  colour: green
  size: 10
global:
  tier: standard
tags:
  fast: false
db:
  enabled: true
  service: {port: 5432}
