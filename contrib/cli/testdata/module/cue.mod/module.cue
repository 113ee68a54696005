module: "example.com/greeter"
language: version: "v0.9.0"
