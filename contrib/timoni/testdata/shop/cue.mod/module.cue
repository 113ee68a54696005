module: "example.com/shop"
language: version: "v0.9.0"
