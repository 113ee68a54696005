services:
  web:
    image: from-compose
  debug:
    image: from-profile
    profiles: [debug]
