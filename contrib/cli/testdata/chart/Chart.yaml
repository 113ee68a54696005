apiVersion: v2
name: greeter
version: 1.2.0
appVersion: "7"
