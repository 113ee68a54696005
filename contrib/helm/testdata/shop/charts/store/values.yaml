service: {port: 1234, name: store}
exports:
  connection:
    driver: sql
