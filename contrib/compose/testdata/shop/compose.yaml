version: "3.9"
services:
  web:
    image: shop/web:${TAG}
    networks: {default: {aliases: [front]}}
    entrypoint: [serve]
    command: --price '$$(cost)'
    user: "1000:2000"
    read_only: "yes"
    cap_drop: [CAP_NET_RAW]
    ports: ["8080:80", "53:53/udp"]
    environment:
      DB: db:5432
      TAG:
      UNSET:
    env_file:
    - web.env
    - {path: absent.env, required: false}
    volumes:
    - ./site:/srv:ro
    tmpfs: /tmp
    labels:
      example.com/rule: Host(`shop`)
    deploy:
      replicas: 2
      resources:
        limits: {cpus: "0.1", memory: 64M}
    depends_on:
      migrate: {condition: service_completed_successfully}
  migrate:
    image: shop/migrate:${TAG}
    configs: [plan]
    depends_on:
      db: {condition: service_healthy}
  db:
    image: postgres:17
    healthcheck: {test: pg_isready, interval: 500ms, retries: 5}
    secrets: [db_password]
    volumes:
    - db_data:/var/lib/postgresql/data
volumes:
  db_data:
secrets:
  db_password:
    environment: PASSWORD
configs:
  plan:
    content: version ${TAG}
